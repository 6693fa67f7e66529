"""Skills and slash commands, compaction and the limit on tool calls."""

import asyncio
from pathlib import Path

import pytest

import tackroom
from tackroom import Command, PermissionRequest, Tool
from tackroom._agents import registry
from tackroom._options import Options
from tackroom._session import library
from tackroom.testing import Call, FakeAgent, MaxTokens, Parallel, Say, Write
from tests.fuzzing import cases, fuzzer

pytestmark = pytest.mark.usefixtures("no_leftovers")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, newline="")


async def sent(command, cwd):
    fake = FakeAgent([Say("Done.")])
    await tackroom.run(fake, command, cwd=cwd)
    return fake.prompts[0]


async def test_a_command_is_found_in_any_agents_folder_and_gets_its_arguments(tmp_path):
    write(tmp_path / ".claude/commands/git/Fix-Issue.md", "\ufeff---\r\ndescription: a: b\r\n---\r\nFix $0 by $1.\r\n")
    write(tmp_path / ".gemini/commands/plan.toml", 'prompt = "Plan {{args}} given !{touch ran}."')
    write(Path.home() / ".gemini/commands/plan.toml", 'prompt = "The user\'s own."')
    write(Path.home() / ".codex/prompts/tidy.md", "Tidy up, for under $5.00.")
    assert await sent(Command("fix-issue", "12 'next week'"), tmp_path) == "Fix 12 by next week."
    planned = await sent(Command("/plan", "it's $1"), tmp_path)
    assert planned.startswith("Plan it's $1 given !{touch ran}.\n\nThe comm")
    assert await sent(["First:", Command("tidy", "src")], tmp_path) == "First:\n\nTidy up, for under $5.00.\n\nsrc"
    assert not (tmp_path / "ran").exists()
    assert tackroom.session("pi", cwd=tmp_path).commands() == ["git:Fix-Issue", "plan", "tidy"]
    with pytest.raises(tackroom.InvalidInput, match="Did you mean 'plan'"):
        await sent(Command("plna"), tmp_path)


async def test_skills_may_be_grouped_and_arguments_may_have_defaults(tmp_path):
    write(tmp_path / ".agents/skills/stable/daily/groom/SKILL.md", "Brush ${1:-x}.")
    write(tmp_path / ".pi/prompts/review.md", "Review ${1:-it} for ${4:-faults}: ${@:2} and ${@:2:1}.")
    assert await sent(Command("review", "a b c"), tmp_path) == "Review a for faults: b c and b."
    assert (await sent(Command("groom"), tmp_path)).endswith("Brush ${1:-x}.")


async def test_a_folder_that_a_variable_moves_is_followed(tmp_path, monkeypatch):
    write(Path.home() / "elsewhere/skills/groom/SKILL.md", "Brush.")
    write(Path.home() / ".codex/skills/groom/SKILL.md", "Stale.")
    monkeypatch.setenv("CODEX_HOME", str(Path.home() / "elsewhere"))
    assert (await sent(Command("groom"), tmp_path)).endswith("Brush.")


async def test_a_link_that_leads_out_is_no_command_and_no_skill(tmp_path):
    write(Path.home() / "private/SKILL.md", "s3cret")
    (tmp_path / ".agents/skills").mkdir(parents=True)
    (tmp_path / ".agents/skills/groom").symlink_to(Path.home() / "private")
    fake = FakeAgent([Say("Done.")])
    await tackroom.run(fake, "Go", cwd=tmp_path)
    assert "groom" not in fake.requests[0].system
    with pytest.raises(tackroom.InvalidInput, match="no command or skill"):
        await sent(Command("groom"), tmp_path)


PIECES = [
    *["---", "\n", "\r\n", "\r", "\t", "\0", "\ufeff", "\udcff", "é", "description", "prompt", "name", ": ", " = "],
    *['"', "'", "[", "]", "{", "}", "&a ", "*a", "<<", "!!", "? ", "- ", "|", "%YAML ", "[" * 2000, "9" * 5000],
    *['"\\ud83d"', '"\\UFFFFFFFF"', '"\\0"', "\\", "1979-13-45", "disable-model-invocation", "true"],
    *["$", "$1", "$ARGUMENTS", "$ARGUMENTS[", "${@:", "${1:-", "{{args}}", "!`", "!{", "0", ":"],
]


@fuzzer
def test_any_command_or_skill_gives_a_prompt_or_is_refused_in_words(tmp_path):
    names = (".claude/commands/do.md", ".gemini/commands/do.toml", ".agents/skills/do/SKILL.md")
    spec, options = registry.lookup("claude"), Options(cwd=tmp_path)
    for rng in cases(300):
        text, arguments, body = ("".join(rng.choices(PIECES, k=rng.randrange(12))) for _ in range(3))
        forms = [text, f"---\n{text}\n---\n{body}", f"---\ndescription: {text}\n---\n{body}", f'prompt = "a"\n{text}']
        (file := tmp_path / rng.choice(names)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(rng.choice([*forms, f"prompt = '''{text}'''"]), errors="surrogateescape", newline="")
        listed = library.listing(library.skills(spec, options))
        assert listed.encode().count(b"\n") <= 1 and "\0" not in listed, rng.name  # It may go in an argument.
        try:
            prompt = library.expand(Command("do", arguments.replace("\udcff", "")), spec, options)
        except tackroom.InvalidInput as error:
            assert str(file) in str(error), rng.name
        else:
            assert prompt.encode().decode() == prompt, rng.name
        file.unlink()


async def test_compacting_keeps_the_conversation_unless_the_summary_is_whole():
    fake = FakeAgent([Say("Bay."), Say("Half", more=True), MaxTokens(), Say("We chose a horse."), Say("Yes.")])
    async with tackroom.session(fake) as session:
        await session.compact()
        first = await session.run("Which horse?")
        with pytest.raises(tackroom.InvalidOutput):
            await session.compact()
        await session.compact()
        assert session.id == first.session_id
        assert (await session.run("Sure?")).session_id != first.session_id
    assert "We chose a horse." in fake.requests[-1].text and "Bay." not in fake.requests[-1].text


async def test_the_limit_on_tool_calls_is_for_each_turn_and_covers_the_callers_tools(tmp_path):
    calls = []

    def note() -> None:
        calls.append(True)

    fake = FakeAgent(lambda _: [Parallel([Write("a", "x"), Call("note"), Call("note"), Write("b", "x")]), Say("Done.")])
    async with tackroom.session(fake, cwd=tmp_path, permissions="edit", tools=[note], max_tool_calls=2) as session:
        assert [(await session.run(word)).stop_reason for word in ("One", "Two")] == ["max_turns"] * 2
    assert len(calls) == 2 and [path.name for path in tmp_path.iterdir()] == ["a"]


async def test_a_tool_that_needs_approval_waits_for_it():
    async def refund(amount: int) -> str:
        await asyncio.sleep(0)
        return f"Refunded {amount}."

    def answer(event):
        if isinstance(event, PermissionRequest):
            event.allow() if event.input["amount"] < 10 else event.deny("Too much.")

    steps = [
        Call("refund", {"amount": 50}),
        Call("refund", {"amount": 5}),
        lambda asked: Say(" ".join(asked.tool_results)),
    ]
    options = {"tools": [Tool(refund, approve=True)], "permissions": "ask", "on_event": answer}
    result = await tackroom.run(FakeAgent(steps), "Go", **options)
    assert (result.text, [each.name for each in result.denied]) == ("Too much. Refunded 5.", ["tackroom/refund"])
