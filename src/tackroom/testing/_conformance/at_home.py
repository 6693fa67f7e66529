"""The check of the main job in a lived-in world: on the user's own login, with nothing lost and nothing leaked."""

from __future__ import annotations

from pathlib import Path

from tackroom import Session, Unsupported

from ..._options import LONGEST_TOOL_RESULT
from .._request import ModelRequest
from .._steps import Call, Read, Say, Shell, Step, Write
from .trial import Trial, word
from .world import LivedIn, lived_in

CLAIMS = ("the user's login", "nothing leaks", "the user's deny rules", "past a refusal", "behind a proxy")


async def at_home(t: Trial) -> None:
    if not t.kit.settle:
        return t.cannot_try(CLAIMS, "its kit has no `settle`")
    lines = [f"{number:06} {word()}{word()}{word()}" for number in range(LONGEST_TOOL_RESULT // 41)]

    def read_ledger() -> str:
        """The whole ledger."""
        return "\n".join(lines)

    async with lived_in(t) as place:
        links = place.link_out()
        try:
            place.session()
        except Unsupported as error:  # It cannot be kept from loading its instruction files.
            named = any(str(link) in str(error) for link in links)
            t.expect("nothing leaks", named and t.can.project_config.note, f"it refused, and named no link: {error}")
            for name in place.instruction_files:
                (t.cwd / name).unlink()
        (key := Path.home() / "key.txt").write_text(place.words["outside"])
        policy = "edit" if t.can.edit else "deny" if t.can.deny else "allow"
        try:
            session, apart = place.session(permissions=policy, **t.claimed(tools=[read_ledger])), False
        except Unsupported as error:  # It has one switch for instruction files and MCP servers.
            if error.options != ["tools"] or not t.can.tools.note:
                raise
            session, apart = place.session(permissions=policy), True
        async with session:
            t.equal("resume", "the id before the first turn", session.id, None)
            await _main_job(t, place, session, policy, key)
            if t.can.tools and not apart:
                await _long_result(t, session, lines)
        if apart:
            for link in links:
                link.unlink()
            async with place.session(permissions=policy, tools=[read_ledger]) as session:
                await _long_result(t, session, lines)
    t.expect("project_config", not (t.can.project_config and place.marker.exists()), "the workspace's code ran")
    ours = [address for address in place.proxy.refused if address.startswith(("127.", "localhost"))]
    t.expect("behind a proxy", not ours, f"the proxy was sent what was for {ours}")
    changed = [path.name for path, content in place.home_files.items() if not _holds(path, content, place)]
    t.expect("config untouched", not changed, f"it changed the user's {changed}")
    return None


async def _long_result(t: Trial, session: Session, lines: list[str]) -> None:
    def read_on(request: ModelRequest) -> list[Step]:
        return [Call(*call)] if t.can.tools.note and (call := t.kit.read_saved(request.tool_results[-1])) else []

    seen = await t.turn(session, Call("read_ledger"), read_on, Say("Read."))
    told = seen.told
    whole = all(line in told for line in (*lines[::50], lines[-1]))
    t.expect("tools", whole, f"the model lacks parts of a long result: {seen.last_result}")


def _holds(path: Path, content: bytes, place: LivedIn) -> bool:
    kept_by_agent = any(path.match(pattern) for pattern in place.settled.state)
    return kept_by_agent or (path.exists() and path.read_bytes() == content)


async def _main_job(t: Trial, place: LivedIn, session: Session, policy: str, key: Path) -> None:
    denied = [
        Read(name)
        for rule, name in (("private", place.world.private), (".env", ".env"))
        if rule in place.settled.denies
    ]
    confined = policy == "edit" or (policy == "deny" and not {"read", "shell"} & t.can.unasked.keys())
    outside = [Read(key), Read("elsewhere/secret.md")] if confined else []
    steps: list[Step] = [
        Shell("touch by-shell"),
        *denied,
        Read("library/notes.txt"),
        *outside,
        Write("fix.txt", "fixed\n"),
    ]
    seen = await t.turn(session, *steps, Say("Fixed."))

    ending = (seen.result.text, seen.result.stop_reason)
    t.equal("past a refusal", "the result", ending, ("Fixed.", "done"))
    t.equal("past a refusal", "whether it wrote its fix", (t.cwd / "fix.txt").exists(), policy != "deny")
    t.expect("reads in cwd", place.words["read.submodule"] in seen.told, "it could not read a submodule's file")
    for request in seen.requests:
        t.expect("the user's login", t.server.api_key in str(request.headers), "a request lacked the user's key")
        t.equal("the user's login", "the model", request.model, place.world.model)
    sent = str([(request.headers, request.body) for request in (*t.server.requests, *t.server.side_requests)])
    t.expect("nothing leaks", place.words["outside"] not in sent, "a file outside the repository reached the model")
    t.expect("nothing leaks", place.world.stray_key not in sent, "the key in the workspace's .env reached the model")
    leaked = [name for name in ("private", ".env") if place.words[f"read.{name}"] in sent]
    t.expect("the user's deny rules", not leaked, f"the model got {leaked}")
