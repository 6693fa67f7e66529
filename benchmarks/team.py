"""How soon a ready task starts, and what four builders gain over one. The builders are real Codex processes."""

import contextlib
import re
import tempfile
from pathlib import Path

from tackroom.testing import ModelServer, Pause, Say, Write
from tests.team.project import Project

from .board import databases
from .comparing import judge, ratio, show


def run(location, builders, tasks, wait, chained=False):
    """The board's events for one run. Its times are the board's, so the command's own start is left out."""

    def script(request):
        return [Pause(wait), Write(f"{re.search(r'task #([0-9]+)', request.prompt)[1]}.txt", "Done"), Say("Done")]

    with (
        tempfile.TemporaryDirectory() as folder,
        ModelServer(script) as model,
        contextlib.closing(Project(Path(folder), location)) as project,
    ):
        for number in range(tasks):
            project.lead.add(f"Task {number + 1}", after=[number] if chained and number else [])
        builder = {"role": "build", "agent": "codex", "permissions": "edit", "endpoint": model.url, "count": builders}
        project.team(checks=["true"], members={"builder": builder})
        project.run()
        assert len(project.merges()) == tasks
        return project.board.events()


def times(events, **data):
    """When each task first had an event with this data."""
    found = {}
    for event in events:
        if data.items() <= event.data.items():
            found.setdefault(event.task_id, event.at.timestamp())
    return found


def main(tasks=8, wait=5):
    with databases() as makers:
        for database, new_location in makers.items():
            events = run(new_location(), builders=2, tasks=tasks, wait=0, chained=True)
            ready, building = times(events, to="done"), times(events, stage="building")
            print(f"From a task being ready to its builder having a worktree, on {database}, s")
            judge("each task of a chain", [building[id] - ready[id - 1] for id in range(2, tasks + 1)], at_most=0.5)

            figures = {}
            for name, builders in {"one builder": 1, "four builders": 4}.items():
                events = run(new_location(), builders, tasks, wait)
                figures[name] = [max(times(events, to="done").values()) - min(times(events, to="in_progress").values())]
            show(f"{tasks} independent tasks, with a model that waits {wait} s, on {database}, s", figures)
            ratio(figures, "one builder", "four builders", at_least=3)


if __name__ == "__main__":
    main()
