"""Google's Gemini CLI."""

import os

from ..._capabilities import Capabilities, native, unsupported
from ..._driver import variables
from ..._driver.oneshot import CANNOT_ASK
from ..._driver.spec import AgentSpec, Layout, Transport
from ..._options import Options
from .driver import Gemini
from .exec import GeminiExec
from .kit import KIT
from .launch import SKILL_FOLDERS, Workspace
from .trust import TESTED


def _workspace(options: Options) -> Workspace:
    env = {name: value for name, value in {**os.environ, **options.env}.items() if value is not None}
    return Workspace(options, env)


def _loads_skills(options: Options) -> list[str]:
    """It does not look in the folders above `cwd`."""
    users = [f"~/{place}" for place in SKILL_FOLDERS]
    if not (projects := [place for place in SKILL_FOLDERS if (options.cwd / place).is_dir()]):
        return users
    workspace = _workspace(options)
    return users if workspace.obstacle else [] if workspace.escaping_skills else [*projects, *users]


def _refuses(options: Options) -> dict[str, str]:
    if options.project_config or not (options.tools or options.mcp_servers):
        return {}
    return _workspace(options).refuses()


_DIFFERENCES = {
    "tools.invoke_agent": "a subagent's calls do not reach the policy",
    "tools.*_plan_mode": "plan mode approves its own way out",
}
_IF_TRUSTED = native("needs `project_config=True` where a `GEMINI.md` leads out of the repository")
_IN_CWD = native("its file tools stay in `cwd`")
_LATE = native("it reports tokens only when a turn ends")
_ONLY_READS = native("it has only its tools for reading")
_BY_SETTINGS = unsupported("it cannot ask about their calls; use the default transport")

_ACP = Capabilities(
    streaming=native(),
    thinking=native(),
    usage=native(),
    model=native(),
    set_model=native(),
    models=native(),
    endpoint=native(),
    images=native(),
    deny=native(),
    read_only=native(),
    edit=native(),
    ask=native(),
    sandbox=native(),
    allowed_tools=native(),
    project_config=native(),
    resume=native(),
    allow=_IN_CWD,
    mcp_servers=_IF_TRUSTED,
    tools=_IF_TRUSTED,
    plan=unsupported("it does not send its to-do list over ACP"),
    token_budget=_LATE,
    differences=_DIFFERENCES,
    tool_timeout=600,
)

_EXEC = Capabilities(
    streaming=native(),
    usage=native(),
    model=native(),
    set_model=native(),
    endpoint=native(),
    allowed_tools=native(),
    resume=native(),
    thinking=unsupported("it is left out of the stream"),
    deny=_ONLY_READS,
    read_only=_ONLY_READS,
    edit=unsupported("its policies cannot follow a link to a protected file"),
    ask=CANNOT_ASK,
    sandbox=unsupported("it cannot ask about its file tools; use the default transport"),
    project_config=native(),
    allow=_IN_CWD,
    mcp_servers=_BY_SETTINGS,
    tools=_BY_SETTINGS,
    token_budget=_LATE,
    differences=_DIFFERENCES,
)

AGENT = AgentSpec(
    id="gemini",
    name="Gemini CLI",
    transports={
        "acp": Transport(Gemini, _ACP, _refuses, _loads_skills),
        "exec": Transport(GeminiExec, _EXEC, loads_skills=_loads_skills),
    },
    programs=["gemini"],
    node=(20,),
    install="npm install -g @google/gemini-cli",
    login="gemini",
    variables=["GEMINI_*", "GOOGLE_*", "CLOUD_SHELL", *variables.GOOGLE_CLOUD],
    project_files=[".gemini", ".geminiignore", ".agents", ".env"],
    layout=Layout(
        skills=[f"{home}{place}" for home in ("", "~/") for place in reversed(SKILL_FOLDERS)],
        commands=[".gemini/commands", "~/.gemini/commands"],
        moved_by={"GEMINI_CLI_HOME": "~"},
        code=[".gemini/settings.json", ".gemini/policies"],
    ),
    kit=KIT,
    tested=TESTED,
)
