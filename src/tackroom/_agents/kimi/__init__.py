"""Kimi Code."""

from ..._capabilities import Capabilities, native
from ..._driver.spec import AgentSpec, Transport
from .driver import Kimi
from .kit import KIT
from .tools import NEVER
from .workspace import LAYOUT, loads_skills, refuses

CAPABILITIES = Capabilities(
    "streaming thinking plan usage model models endpoint images deny read_only edit allow ask allowed_tools "
    "project_config mcp_servers questions resume fork token_budget",
    effort=native("only the levels that its config gives the model"),
    set_model=native("with `endpoint`, the session is resumed in a new process"),
    sandbox=native("only on Linux"),
    tools=native("the model reads a result of over 50,000 characters from a file"),
    differences={
        **{f"tools.{name}": "it acts outside the turn, or past the policy" for name in NEVER},
        "tools.AskUserQuestion": "it is there only with `on_question`",
    },
    tool_timeout=86_400,
)

AGENT = AgentSpec(
    id="kimi",
    name="Kimi Code",
    transports={"acp": Transport(Kimi, CAPABILITIES, refuses, loads_skills)},
    programs=["kimi"],
    node=(22, 19),
    install="npm install -g @moonshot-ai/kimi-code",
    login="kimi login",
    variables=["KIMI_*"],
    project_files=[".kimi-code", ".agents", ".mcp.json"],
    layout=LAYOUT,
    kit=KIT,
    tested="2.1.0",
)
