"""If Claude meets a limit, Codex takes over its work. Run this in a git repository that it may edit."""

import tackroom


def show(event: tackroom.Event) -> None:
    if isinstance(event, tackroom.Handoff):
        print(f"{event.from_agent} -> {event.to_agent}")


result = tackroom.run_sync(
    ["claude", "codex"], "Add a CONTRIBUTING.md", permissions="edit", track_changes=True, on_event=show
)
print(result.agent, "finished; changed:", result.changed_files)
