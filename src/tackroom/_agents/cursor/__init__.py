"""Cursor's CLI. It has no offline mode, so this is untried on it, and follows its documents and others' recordings."""

from ..._capabilities import Capabilities, native, unsupported
from ..._driver.spec import AgentSpec, Layout, Transport
from .driver import Cursor
from .exec import EXEC
from .workspace import SKILL_FOLDERS, loads_skills

_UNASKED = "it edits files without asking"

CAPABILITIES = Capabilities(
    streaming=native(),
    thinking=native(),
    plan=native(),
    model=native(),
    set_model=native(),
    models=native(),
    images=native(),
    allow=native(),
    questions=native(),
    resume=native(),
    deny=native("its read-only `ask` mode"),
    read_only=unsupported("no test has proven its read-only mode"),
    edit=unsupported(f"{_UNASKED}, also outside cwd"),
    ask=unsupported(_UNASKED),
    sandbox=unsupported(_UNASKED),
    project_config=unsupported("it has no switch for the workspace's hooks and servers"),
    mcp_servers=native("builds before 2026.08 ignore them"),
    tools=unsupported("builds before 2026.08 would drop them in silence"),
    unasked={"read": "reads any file", "search": "searches any folder", "edit": "edits any file"},
    verified=False,
)

AGENT = AgentSpec(
    id="cursor",
    name="Cursor CLI",
    transports={"acp": Transport(Cursor, CAPABILITIES, loads_skills=loads_skills), "exec": EXEC},
    programs=["cursor-agent"],
    install="curl https://cursor.com/install -fsS | bash",
    login="cursor-agent login",
    variables=["CURSOR_*"],
    project_files=[".cursor"],
    layout=Layout(skills=SKILL_FOLDERS, commands=[".cursor/commands", "~/.cursor/commands"]),
)
