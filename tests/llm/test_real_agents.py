"""One Pydantic AI program, which knows nothing of Tackroom, on every real agent."""

import pydantic
import pytest
from pydantic_ai import Agent, RunContext

import tackroom
from tackroom.llm import AgentModel
from tackroom.testing import Call, Hold, Say

pytestmark = pytest.mark.real
AGENTS = ["claude", "codex", "copilot", "gemini", "opencode", "droid", "pi", "goose", "qwen"]


class Owner(pydantic.BaseModel):
    name: str
    team: str = "core"


program = Agent(deps_type=dict, output_type=Owner, instructions="You know who owns what.")


@program.tool
def find_owner(context: RunContext[dict], path: str) -> str:
    """Look up the owner of a file."""
    return context.deps[path]


def script():
    return [
        Call("find_owner", {"path": "app.py"}),
        lambda request: Say('{"name": "Backend"}' if "Backend Lovelace" in request.tool_results[-1] else "No result."),
    ]


@pytest.mark.parametrize("agent", AGENTS)
async def test_a_program_with_a_tool_and_an_output_type(agent, real_agent, model_server, tmp_path):
    model_server.play(script())
    model = AgentModel(real_agent(agent), cwd=tmp_path, endpoint=model_server.endpoint)
    result = await program.run("Who owns app.py?", model=model, deps={"app.py": "Backend Lovelace"})
    assert result.output == Owner(name="Backend")
    first = model_server.requests[0]
    assert "You know who owns what." in first.system + first.text
    assert [call.tool_name for call in result.all_messages()[1].tool_calls] == ["find_owner"]


@pytest.mark.parametrize("agent", ["claude", "codex"])
async def test_a_bound_session_streams_and_then_gains_a_tool(agent, model_server, tmp_path):
    model_server.play([Say("first ", more=True), Hold(), Say("second"), *script()])
    async with tackroom.session(agent, cwd=tmp_path, endpoint=model_server.endpoint) as session:
        async with Agent(AgentModel(session)).run_stream("Remember 42") as stream:
            async for text in stream.stream_text(debounce_by=None):
                if text.strip() == "first":
                    model_server.release()
        result = await program.run("Who?", model=AgentModel(session), deps={"app.py": "Backend Lovelace"})
    assert result.output.name == "Backend" and "Remember 42" in model_server.requests[-1].text
