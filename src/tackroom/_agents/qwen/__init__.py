"""Qwen Code."""

from ..._capabilities import Capabilities, emulated, native
from ..._driver.spec import AgentSpec, Layout, Transport
from .driver import Qwen
from .kit import KIT
from .launch import NEVER, SKILL_FOLDERS, hidden_paths, loads_skills, refuses

CAPABILITIES = Capabilities(
    streaming=native(),
    thinking=native(),
    plan=native(),
    usage=native(),
    model=native(),
    models=native(),
    effort=native(),
    instructions=native(),
    endpoint=native(),
    images=native(),
    deny=native(),
    read_only=native(),
    edit=native(),
    allow=native(),
    ask=native(),
    sandbox=native(),
    allowed_tools=native(),
    project_config=native(),
    questions=native(),
    resume=native(),
    token_budget=native(),
    set_model=emulated("the session is resumed in a new process"),
    mcp_servers=native(),
    tools=native(),
    differences={
        **{f"tools.{name}": "it acts outside the turn, or past the policy" for name in NEVER},
        "tools.todo_write": "it is switched on, as `Plan` events come from it",
        "system": "it lacks the part on keeping memories, which would be written after the turn and past the policy",
    },
    tool_timeout=86_400,
)

AGENT = AgentSpec(
    id="qwen",
    name="Qwen Code",
    transports={"acp": Transport(Qwen, CAPABILITIES, refuses, loads_skills)},
    programs=["qwen"],
    node=(20,),
    install="npm install -g @qwen-code/qwen-code",
    login="qwen",
    variables=["QWEN_*", "OPENAI_*", "DASHSCOPE_*", "BAILIAN_*"],
    project_files=[".qwen", ".agents", ".env"],
    layout=Layout(
        skills=[*SKILL_FOLDERS, *(f"~/{place}" for place in SKILL_FOLDERS)],
        commands=[".qwen/commands", "~/.qwen/commands"],
        moved_by={"QWEN_HOME": "~/.qwen"},
        code=[".qwen/settings.json", ".mcp.json"],
    ),
    hidden_paths=hidden_paths,
    kit=KIT,
    tested="0.24.4",
)
