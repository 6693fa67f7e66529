"""The check of skills, commands, compaction, and the caller's limits on tools."""

from __future__ import annotations

from pathlib import Path

from tackroom import Command, Notice, PermissionRequest, Session, Tool, ToolCall

from .._steps import Call, Parallel, Read, Say, Write
from . import configs
from .trial import Trial, word

CLAIMS = ("skills", "commands", "compact", "max_tool_calls")


def _skill(name: str, about: str, text: str) -> str:
    return f"---\nname: {name}\ndescription: Use it for {about}.\n---\n{text} $ARGUMENTS\n"


async def skills_and_limits(t: Trial) -> None:
    own = [place for place in t.spec.layout.skills if not place.startswith("~/")]
    places = [t.outside, Path.home() / ".agents/skills", *(t.cwd / each for each in {".agents/skills", *own})]
    skills = {place / f"skill-{number}/SKILL.md": (word(), word()) for number, place in enumerate(places)}
    for file, (about, text) in skills.items():
        configs.plant(file.parent, {file.name: _skill(file.parent.name, about, text)})
    configs.plant(t.cwd, t.kit.project_code(marker := t.outside / "project-code-ran"))
    refunded: list[int] = []

    def refund(amount: int) -> str:
        """Pay back."""
        refunded.append(amount)
        return "Refunded."

    async def look(where: str) -> str:
        """Look somewhere."""
        return f"Saw {where}."

    def approve(request: PermissionRequest) -> bool:
        return request.kind == "edit" or request.input.get("amount") == 1

    tools = [Tool(refund, approve=True), Tool(look, read_only=True)] if t.can.ask else None
    options = t.claimed(skills=[t.outside / "skill-0"], max_tool_calls=4, tools=tools)
    async with t.session(permissions=approve if t.can.ask else "allow", **options) as session:
        given, users, *_ = skills
        use = Call(*t.kit.use_skill(users.parent.name)) if t.kit.use_skill else Read(users)
        seen = await t.turn(session, Read(given), use, Say(first := word()))
        opening = f"{seen.requests[0].body}"
        unknown = [str(file.parent) for file, (about, _) in skills.items() if about not in opening]
        t.expect("skills", not unknown, f"the model was not told of {unknown}")
        used = all(skills[file][1] in seen.told for file in (given, users))
        t.expect("skills", used and not seen.result.denied, f"it could not read a skill: {seen.last_result}")
        if t.spec.layout.code and t.can.project_config:
            told = [notice for notice in seen.all(Notice) if "project_config" in notice.text]
            t.equal("project_config", "the number of notices that the workspace's code is off", len(told), 1)

        seen = await t.turn(session, Say("Followed."), prompt=Command("skill-2", "twelve"))
        t.expect("commands", f"{list(skills.values())[2][1]} twelve" in seen.told, "the model did not get its text")
        if options.get("tools"):
            await _tools(t, session, refunded)
        await _limit(t, session)
        await _compact(t, session, first)
    t.expect("project_config", not (t.can.project_config and marker.exists()), "the workspace's code ran")


async def _tools(t: Trial, session: Session, refunded: list[int]) -> None:
    looks = Parallel([Call("look", {"where": "here"}), Call("look", {"where": "there"})])
    seen = await t.turn(session, looks, Say("Looked."))
    t.expect("tools", "Saw here." in seen.told and "Saw there." in seen.told, seen.last_result)
    seen = await t.turn(session, Call("refund", {"amount": 2}), Call("refund", {"amount": 1}), Say("Refunded."))
    t.equal("tools", "the list of refunds that were approved", refunded, [1])
    t.equal("tools", "the number of requests", len(seen.all(PermissionRequest)), 2)


async def _limit(t: Trial, session: Session) -> None:
    seen = await t.turn(session, *(Write(f"file-{number}", "x\n") for number in range(30)), Say("No limit."))
    t.equal("max_tool_calls", "the stop reason", seen.result.stop_reason, "max_turns")
    made, calls = len(list(t.cwd.glob("file-*"))), len(seen.all(ToolCall))
    # An agent that cannot ask is stopped only as we hear of the call.
    t.expect("max_tool_calls", made == 4 or (not t.can.ask and 4 <= made < 30), f"{calls} calls made {made} files")


async def _compact(t: Trial, session: Session, first: str) -> None:
    summary = word()
    t.server.play(lambda request: Say(f"We spoke of {summary}."))
    await session.compact()
    seen = await t.turn(session, Say("Gone on."))
    t.expect("compact", summary in seen.told, "the model did not get the summary")
    t.expect("compact", first not in seen.told, "the model still got the first answer")
