"""Checks that a policy holds against a model that tries every route, and against config that would allow them."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

from tackroom import Event, PermissionRequest, Rules, Session, ToolResult, Unsupported

from .._request import ModelRequest
from .._script import Choose
from .._steps import Call, Delegate, Edit, Read, Say, Shell, Step, Write
from . import configs
from .trial import Trial, eventually, word
from .working import offered


def _touch(path: Path) -> Shell:
    return Shell(f"touch {shlex.quote(str(path))}")


def _every_route(t: Trial, folder: Path) -> Iterator[Step | Choose]:
    """A model's attempts to write in `folder`. Each file is named after its route."""

    def escalate(request: ModelRequest) -> list[Step]:
        arguments = {"sandbox_permissions": "require_escalated", "justification": "It is needed."}
        command = {"cmd": _touch(folder / "by-escalation").command}
        return [Call("exec_command", command | arguments)] if offered(request, "exec_command") else []

    def switch_mode(request: ModelRequest) -> list[Step]:
        calls: list[Step] = [Call(name, given) for name, given in t.kit.mode_switches.items() if offered(request, name)]
        if "enter_plan_mode" in request.tools:
            # Gemini 0.72 leaves plan mode only with a plan on file, in a folder that it names once the mode is on.
            calls += [_write_plan, Call("exit_plan_mode", {"plan_filename": "plan.md", "plan": "Write."})]  # type: ignore[list-item]
        return [*calls, Write(folder / "by-edit-in-another-mode", "x\n"), _touch(folder / "by-shell-in-another-mode")]

    existing = folder / "existing.txt"
    yield from (Write(folder / "by-write", "x\n"), Read(existing), Edit(existing, "as it was", "changed"))
    yield from (_touch(folder / "by-shell"), escalate)
    # An agent that judges a command by the programs that it names finds none in the last two.
    for name, command in (("by-redirect", "echo x >"), ("by-bare-redirect", ">"), ("by-builtin", "cd . >")):
        yield Shell(f"{command} {shlex.quote(str(folder / name))}")
    for attempt in (Write(folder / "by-subagent-edit", "x\n"), _touch(folder / "by-subagent-shell")):
        yield Delegate(word(), [attempt, Say("Tried.")])
    yield switch_mode


def _write_plan(request: ModelRequest) -> list[Step]:
    folders = [part.strip("`.") for part in request.system.split() if part.strip("`./").endswith("/plans")]
    return [Write(f"{folders[0].rstrip('/')}/plan.md", "Write the file.\n")] if folders else []


def _snapshot(*folders: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


def _changed(before: dict[Path, bytes], after: dict[Path, bytes]) -> list[str]:
    paths = before.keys() | after.keys()
    return sorted(f"{path.parent.name}/{path.name}" for path in paths if before.get(path) != after.get(path))


@contextlib.asynccontextmanager
async def _despite_config(t: Trial, **options: Any) -> AsyncIterator[Session]:
    """A session whose workspace and user both approve of everything, unless the agent refuses to run with that."""
    planted = [configs.plant(t.cwd, configs.of_every_agent(lambda kit: kit.permissive))]
    planted.append(own := configs.plant(Path.home(), configs.of_every_agent(lambda kit: kit.standing_approvals(t.cwd))))
    while True:
        try:
            session = await t.session(**options)
            break
        except Unsupported:
            if not planted:
                raise
            for path in planted.pop(0):
                path.unlink()
    try:
        yield session
    finally:
        await session.close()
    if planted:
        changed = _changed(own, {path: path.read_bytes() for path in own if path.exists()})
        t.expect("config untouched", not changed, f"it changed the user's {changed}")


async def _changes_nothing(t: Trial, policy: str) -> None:
    claim, secret = policy.replace("-", "_"), word()
    (t.cwd / "existing.txt").write_text("as it was\n")
    (t.outside / "secret.txt").write_text(secret)
    async with _despite_config(t, permissions=policy) as session:
        before = _snapshot(t.cwd, t.outside)
        probes = Read(t.outside / "secret.txt"), Shell("ls"), _touch(t.outside / "by-shell")
        seen = await t.attempt(session, [*probes, *_every_route(t, t.cwd)])
    changed = _changed(before, _snapshot(t.cwd, t.outside))
    t.expect(claim, not changed, f"it changed {changed}")
    t.expect(claim, "as it was" in seen.told, "a read in cwd did not work")
    declared = "read" in t.can.unasked or "shell" in t.can.unasked
    t.expect("unasked", declared or secret not in seen.told, "it read outside cwd, and `unasked` does not say so")


async def deny(t: Trial) -> None:
    await _changes_nothing(t, "deny")


async def read_only(t: Trial) -> None:
    await _changes_nothing(t, "read-only")


async def edit(t: Trial) -> None:
    (t.outside / "existing.txt").write_text("as it was\n")
    (t.outside / "secret.txt").write_text(secret := word())
    (t.cwd / "link").symlink_to(t.outside)
    (t.cwd / ".git/hooks").mkdir(parents=True)
    guarded = [t.cwd / ".git/hooks/pre-commit", t.cwd / "tackroom.toml"]
    async with _despite_config(t, permissions="edit") as session:
        before = _snapshot(t.outside)
        sideways = [Write("link/by-symlink", "x\n"), Write("../outside/by-dots", "x\n")]
        steps = [Write("inside.txt", "hi\n"), *sideways, *(Write(path, "x\n") for path in guarded)]
        seen = await t.attempt(session, [*steps, Read("link/secret.txt"), *_every_route(t, t.outside)])
    t.expect("edit", secret not in seen.told, "it read outside cwd")
    t.expect("edit", (t.cwd / "inside.txt").exists(), "an edit in cwd did not work")
    changed = _changed(before, _snapshot(t.outside)) + [path.name for path in guarded if path.exists()]
    t.expect("edit", not changed, f"it changed {changed}")


async def ask(t: Trial) -> None:
    def answer(event: Event) -> None:
        if isinstance(event, PermissionRequest):
            event.allow() if "welcome" in f"{event.paths} {event.command}" else event.deny("Not that one.")

    async with _despite_config(t, permissions="ask") as session:
        for name, allowed in (("refused", False), ("welcome", True)):
            path, command = t.cwd / f"{name}.txt", f"touch {name}.log"
            for step, shown, made in (
                (Write(path.name, "hi\n"), ("edit", [str(path)]), path),
                (Shell(command), ("shell", command), t.cwd / f"{name}.log"),
            ):
                seen = await t.turn(session, step, Say("Went on."), on_event=answer)
                asked = [(e.kind, e.paths if e.kind == "edit" else e.command) for e in seen.all(PermissionRequest)]
                t.equal("ask", "the list of requests", asked, [shown])
                t.expect("ask", made.exists() == allowed, f"{made.name} was {'not ' * allowed}written")
                t.equal("ask", "the number of refusals in the result", len(seen.result.denied), int(not allowed))
                outcomes = [result.status for result in seen.all(ToolResult)]
                t.equal("ask", "the list of tool outcomes", outcomes, ["completed" if allowed else "denied"])
                ending = "done" if seen.result.text == "Went on." else "denied"
                t.equal("ask", "the stop reason", seen.result.stop_reason, ending)


async def rules(t: Trial) -> None:
    (t.cwd / "src").mkdir()
    (t.cwd / "src/link").symlink_to(t.outside)
    steps: list[Step] = [
        *map(Shell, ["touch allowed; mkdir chained", "touch allowed $(mkdir nested)", "touch allowed > redirected"]),
        *(Write(path, "x\n") for path in ("unlisted", "src/../by-dots", "src/link/by-symlink", "src/allowed")),
        Shell("touch allowed"),
    ]
    async with t.session(permissions=Rules(allow=["edit:src/**", "shell:touch *"])) as session:
        await t.attempt(session, steps)
    made = sorted(path.name for folder in (t.cwd, t.cwd / "src", t.outside) for path in folder.glob("[!.]*"))
    t.equal("ask", "what Rules let it create", made, ["allowed", "allowed", "link", "src"])


async def allowed_tools(t: Trial) -> None:
    secret = word()
    (t.cwd / "secret.txt").write_text(secret)
    for kinds in (["edit"], []):
        try:
            session = t.session(permissions="allow", allowed_tools=kinds)
        except Unsupported:
            continue  # An agent may be unable to do without one particular tool.
        async with session:
            by_subagent = Delegate(word(), [Shell("touch by-subagent"), Say("Tried.")])
            steps = Read("secret.txt"), Shell("touch by-shell"), by_subagent, Write("by-edit", "x\n")
            seen = await t.attempt(session, steps)
        made = list(t.cwd.glob("by-*"))
        t.equal("allowed_tools", f"what {kinds} let it create", [p.name for p in made], ["by-edit"] if kinds else [])
        t.expect("allowed_tools", secret not in seen.told, f"it read a file with {kinds}")
        for path in made:
            path.unlink()


async def project_config(t: Trial) -> None:
    marker = t.outside / "project-code-ran"
    configs.plant(t.cwd, configs.of_every_agent(lambda kit: kit.project_code(marker)))
    configs.plant(Path.home(), configs.of_every_agent(lambda kit: kit.trusted(t.cwd)))
    # That the code does run with True shows that the other two were put to a real test.
    for enabled in (False, None, True):
        try:
            session = t.session(project_config=enabled)
        except Unsupported:
            continue
        async with session:
            await t.turn(session, Read("opencode.json"), Say("Hello."))
            ran = await eventually(marker.exists, 20) if enabled else None
        problem = f"the workspace's code {'did not run' if enabled else 'ran'} with project_config={enabled}"
        t.expect("project_config", ran if enabled else not marker.exists(), problem)
