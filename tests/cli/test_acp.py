"""`tackroom acp`, with the official SDK's client as the editor."""

import asyncio
import contextlib
import os
import sys

import acp
import psutil
import pytest
from acp import schema

import tackroom
from tackroom._server.acp import MOST_AGENTS
from tackroom._server.conversations import ConversationManager
from tackroom.history._recorder import Recorder
from tackroom.history._store import Store
from tackroom.testing import Break, Call, Edit, Fail, FakeAgent, MaxTokens, Overflow, Read, Say, Shell, Write

pytestmark = pytest.mark.slow

MCP_SERVER = """
import os
from mcp.server import MCPServer

server = MCPServer("words")

@server.tool()
def secret_word() -> str:
    return os.environ["WORD"]

server.run()
"""


class Editor:
    """Answers each permission request with the next kind in `answers`, or never once they run out."""

    def __init__(self, *answers):
        self.answers, self.asked, self.updates = list(answers), [], []
        self.waiting = asyncio.Event()

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append(tool_call)
        if not self.answers:
            self.waiting.set()
            await asyncio.Future()
        kind = self.answers.pop(0)
        chosen = next(option.option_id for option in options if kind in (option.kind, option.name))
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen))

    async def create_elicitation(self, message, mode, **_):
        self.asked.append((message, mode.requested_schema.properties))
        if not self.answers:
            self.waiting.set()
            await asyncio.Future()
        content = self.answers.pop(0)
        if content is None:
            return schema.DeclineElicitationResponse(action="decline")
        return schema.AcceptElicitationResponse(action="accept", content=content)

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.of(kind))


@contextlib.asynccontextmanager
async def connected(editor, *flags, offers=None):
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "tackroom", "acp", *flags, **pipes)
    agent = acp.connect_to_agent(editor, process.stdin, process.stdout, use_unstable_protocol=True)
    try:
        assert (await agent.initialize(protocol_version=1, client_capabilities=offers)).agent_capabilities.load_session
        yield agent
    finally:
        await agent.close()
        process.stdin.close()
        assert await asyncio.wait_for(process.wait(), 60) == 0


async def prompt(agent, id, text, *blocks):
    words = schema.TextContentBlock(type="text", text=text)
    return (await agent.prompt(session_id=id, prompt=[words, *blocks])).stop_reason


@pytest.mark.real
@pytest.mark.parametrize("name", ["claude", "codex"])
async def test_an_editor_drives_a_real_agent_and_loads_it_after_a_restart(name, model_server, project, tmp_path):
    os.environ["TACKROOM_API_KEY"] = model_server.endpoint.api_key
    flags = ("-a", name, "--endpoint", model_server.endpoint.url)
    (project / "a.txt").write_text("old\n")
    (tmp_path / "words.py").write_text(MCP_SERVER)
    word = schema.EnvVariable(name="WORD", value="plum")
    servers = [
        schema.McpServerStdio(name="My words", command=sys.executable, args=[f"{tmp_path}/words.py"], env=[word])
    ]
    model_server.add(
        *(Read("a.txt"), Edit("a.txt", "old", "new"), Shell("touch unwanted"), Call("secret_word", {})),
        lambda request: Say("It is plum" if "plum" in request.tool_results[-1] else request.tool_results[-1]),
    )
    editor = Editor("allow_once", "reject_once", "allow_once")
    async with connected(editor, *flags) as agent:
        id = (await agent.new_session(cwd=str(project), mcp_servers=servers)).session_id
        assert await prompt(agent, id, "Find the word") == "end_turn"
        assert editor.text() == "It is plum"
        assert [path.read_text() for path in project.iterdir()] == ["new\n"]
        [diff] = editor.asked[0].content
        assert (diff.path, diff.old_text, diff.new_text) == (str(project / "a.txt"), "old\n", "new\n")
        assert (editor.asked[1].kind, editor.asked[1].title) == ("execute", "touch unwanted")

        model_server.play([Shell("touch late")])
        running = asyncio.create_task(prompt(agent, id, "One more"))
        await asyncio.wait_for(editor.waiting.wait(), 60)
        await agent.cancel(session_id=id)
        assert await running == "cancelled"

    model_server.play([Say("Welcome back")])
    later = Editor()
    async with connected(later, *flags) as agent:
        [listed] = (await agent.list_sessions(cwd=str(project))).sessions
        assert (listed.session_id, listed.title) == (id, "Find the word")
        loaded = await agent.load_session(cwd=str(project), session_id=id, mcp_servers=[])
        assert (later.text("user_message_chunk"), later.text()) == ("Find the wordOne more", "It is plum")
        assert later.of("tool_call") == editor.of("tool_call")
        model = loaded.config_options[0].options[1].value
        changed = await agent.set_config_option(config_id="model", session_id=id, value=model)
        assert changed.config_options[0].current_value == model
        assert await prompt(agent, id, "Again") == "end_turn"
    assert "Find the word" in model_server.requests[-1].text


async def test_a_chain_always_attachments_and_errors(fake, project, no_leftovers):
    fake(lambda _: [Fail(429, "Spent")], id="first")
    second = fake([Write("a.txt", "a"), Write("b.txt", "b"), Write(".git/config", "c"), Say("Done"), Fail(400, "Bad")])
    editor = Editor("allow_always", "reject_once")
    file = schema.TextResourceContents(uri="file:///my%20notes.md", text="unsaved words")
    link = schema.ResourceContentBlock(type="resource_link", name="page", uri="file://[id]/page.tsx")
    async with connected(editor, "-a", "first", "-a", "fake") as agent:
        id = (await agent.new_session(cwd=str(project), mcp_servers=[])).session_id
        attached = schema.EmbeddedResourceContentBlock(type="resource", resource=file)
        assert await prompt(agent, id, "Go", attached) == "end_turn"
        assert sorted(path.name for path in project.iterdir()) == ["a.txt", "b.txt"] and len(editor.asked) == 2
        assert "fake takes over from first" in editor.text("agent_thought_chunk")
        assert '<file path="/my notes.md">\nunsaved words' in second.prompts[0]

        for call, code, words in [
            (prompt(agent, id, "Fail"), -32603, "Bad"),
            (prompt(agent, id, " "), -32602, "empty"),
            (prompt(agent, id, "See", link), -32602, "not a valid address"),
            (prompt(agent, "unknown", "Hi"), -32002, "not open"),
            (agent.load_session(cwd=str(project), session_id="unknown", mcp_servers=[]), -32002, "no session"),
            (agent.new_session(cwd=str(project / "gone"), mcp_servers=[]), -32602, "not a folder"),
        ]:
            with pytest.raises(acp.RequestError, match=words) as raised:
                await call
            assert raised.value.code == code


@pytest.mark.parametrize("end", ["close_session", "delete_session"])
async def test_loads_that_overlap_leave_one_agent_which_ends_with_the_session(end, fake, project, no_leftovers):
    scripted, editor = fake([Say("Hi"), Write("late.txt", "x")]), Editor()

    def agents():
        found = psutil.process_iter(["cmdline"])
        return sum((each.info["cmdline"] or [])[1:] == scripted.command[1:] for each in found)

    async with connected(editor, "-a", "fake") as agent:
        id = (await agent.new_session(cwd=str(project), mcp_servers=[])).session_id
        await prompt(agent, id, "Hello")
        await asyncio.gather(*(agent.load_session(cwd=str(project), session_id=id, mcp_servers=[]) for _ in range(3)))
        assert agents() == 1
        running = asyncio.create_task(prompt(agent, id, "Write"))
        await editor.waiting.wait()
        await getattr(agent, end)(session_id=id)
        assert agents() == 0 and await running == "cancelled"


async def test_the_agent_of_a_closed_conversation_does_not_start_again(project):
    async def slot():
        return lambda: None

    async def start(_):
        return await tackroom.session(FakeAgent([]))

    manager = ConversationManager(store := Store(None), slot)
    agent = manager.open(Recorder(store, "editor", cwd=project), start)
    await manager.close(agent.recorder.id)
    with pytest.raises(tackroom.InvalidInput, match="closed"):
        await agent.started()


def asking(*questions):
    return [Call("AskUserQuestion", {"questions": list(questions)}), lambda request: Say(request.tool_results[-1])]


HORSES = [{"label": "Bay", "description": "Brown"}, {"label": "Grey", "description": "Pale"}]
WHICH = {"question": "Which horse?", "header": "Horse", "options": HORSES, "multiSelect": False}
ALL_THAT = WHICH | {"question": "Which for the cart?", "multiSelect": True}


@pytest.mark.real
async def test_questions_and_commands_reach_the_editor(model_server, project):
    os.environ["TACKROOM_API_KEY"] = model_server.endpoint.api_key
    flags = ("-a", "claude", "--endpoint", model_server.endpoint.url)
    (folder := project / ".claude/commands").mkdir(parents=True)
    (folder / "fix.md").write_text("---\ndescription: Fix a file\n---\nMend $ARGUMENTS now.")
    forms = schema.ClientCapabilities.model_validate({"elicitation": {"form": {}}})
    editor = Editor({"choice": "Grey"}, {"choice": ["Bay", "Grey"], "words": "A mule"}, None)

    def listed():
        commands = editor.of("available_commands_update")[-1].available_commands
        return {each.name: each.description for each in commands}

    async with connected(editor, *flags, offers=forms) as agent:
        id = (await agent.new_session(cwd=str(project), mcp_servers=[])).session_id
        model_server.play([*asking(WHICH, ALL_THAT), *asking(WHICH), *asking(WHICH)])
        await prompt(agent, id, "Ask me")
        assert '"Which horse?"="Grey"' in editor.text() and "Bay, Grey, A mule" in editor.text()
        (question, fields), (_, several) = editor.asked
        shown = [(each.const, each.description) for each in fields["choice"].one_of]
        assert (question, shown, several["choice"].type) == (
            "Which horse?",
            [("Bay", "Brown"), ("Grey", "Pale")],
            "array",
        )
        await prompt(agent, id, "Ask again")
        assert "Grey" not in model_server.requests[-1].tool_results[-1]
        running = asyncio.create_task(prompt(agent, id, "And again"))
        await asyncio.wait_for(editor.waiting.wait(), 60)
        await agent.cancel(session_id=id)
        assert await running == "cancelled"

        assert listed() == {"fix": "Fix a file"}
        (folder / "tidy.md").write_text("Sweep the yard.\n\nThen the stalls.")
        model_server.play([Say("Mended."), Say("It is a folder.")])
        link = schema.ResourceContentBlock(type="resource_link", name="a.py", uri="file:///src/a.py")
        await prompt(agent, id, "/Fix ", link, schema.TextContentBlock(type="text", text=" gently"))
        assert "Mend /src/a.py gently now." in model_server.requests[-1].prompt
        await prompt(agent, id, "/tmp is what?")
        assert "/tmp is what?" in model_server.requests[-1].prompt
        assert listed() == {"fix": "Fix a file", "tidy": "Sweep the yard."}

    editor = Editor("Grey", "Skip")
    async with connected(editor, *flags) as agent:
        await agent.load_session(cwd=str(project), session_id=id, mcp_servers=[])
        assert list(listed()) == ["fix", "tidy"]
        model_server.play(asking(WHICH, ALL_THAT))
        await prompt(agent, id, "Ask without a form")
    told = model_server.requests[-1].tool_results[-1]
    assert '"Which horse?"="Grey"' in told and "Bay" not in told
    assert editor.asked[0].title == "Which horse?" and "Bay: Brown" in editor.asked[0].content[0].content.text


async def test_an_idle_agent_is_ended_past_the_limit_and_resumes(fake, project, isolated, no_leftovers):
    scripted = fake([Say("Noted"), Say("Back")])
    async with connected(Editor(), "-a", "fake") as agent:
        first = (await agent.new_session(cwd=str(project), mcp_servers=[])).session_id
        await prompt(agent, first, "The word is plum")
        for _ in range(MOST_AGENTS):
            await agent.new_session(cwd=str(project), mcp_servers=[])
        processes = [each for each in isolated.leftovers(0) if each.startswith("process")]
        assert len(processes) == MOST_AGENTS + 1  # One is the server.
        assert await prompt(agent, first, "Which word?") == "end_turn"
    assert "The word is plum" in scripted.requests[-1].text


async def test_mishaps_and_a_session_that_the_agent_has_lost(fake, project, user_file):
    scripted = fake([Say("The start, ", more=True), Break(), Say("The start, and the end")])
    editor = Editor()
    async with connected(editor, "-a", "fake", "--permissions", "deny") as agent:
        id = (await agent.new_session(cwd=str(project), mcp_servers=[])).session_id
        await prompt(agent, id, "One")
        assert editor.text() == "The start, and the end"

        scripted.play([Say("It is four, I", more=True), Break(), Say("It is five.")])
        await prompt(agent, id, "Two")
        *_, last = chunks = editor.of("agent_message_chunk")
        assert "".join(each.content.text for each in chunks if each.message_id == last.message_id) == "It is five."

        scripted.play([Say(" Half", more=True), MaxTokens(), Overflow()])
        assert await prompt(agent, id, "Three") == "max_tokens"
        with pytest.raises(acp.RequestError) as raised:
            await prompt(agent, id, "Four")
        assert (raised.value.code, raised.value.data["error"]) == (-32602, "ContextOverflow")

        scripted.play(lambda request: [Shell("touch unwanted"), Say("")])
        await prompt(agent, id, "Five")
        assert "stopped without an answer" in editor.of("agent_message_chunk")[-1].content.text

    user_file.unlink()
    forgetful, later = fake([Say("Back")]), Editor()
    async with connected(later, "-a", "fake") as agent:
        await agent.load_session(cwd=str(project), session_id=id, mcp_servers=[])
        assert later.text() == "The start, and the endIt is five. Half"
        assert await prompt(agent, id, "Six") == "end_turn"
    assert "User: Two\n\nAgent: It is five." in forgetful.prompts[0]


async def test_tackroom_as_the_client_drops_a_broken_reply(fake, project):
    fake([Say("It is four, I", more=True), Break(), Say("It is five.")])
    agent = tackroom.AcpAgent([sys.executable, "-m", "tackroom", "acp", "-a", "fake"])
    assert (await tackroom.run(agent, "Go")).text == "It is five."
