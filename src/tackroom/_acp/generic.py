"""Any other program that speaks ACP."""

from .._capabilities import Capabilities, native
from .._driver.instruction_files import leading_out
from .._driver.spec import AgentSpec, Transport
from .._options import AcpAgent, Options
from .driver import AcpDriver

_IF_ASKED = native("covers only what it chooses to ask about")
_IF_OFFERED = native("if it offers this when it starts")

CAPABILITIES = Capabilities(
    streaming=native(),
    thinking=native(),
    plan=native(),
    allow=native(),
    deny=_IF_ASKED,
    edit=_IF_ASKED,
    ask=_IF_ASKED,
    model=_IF_OFFERED,
    set_model=_IF_OFFERED,
    models=_IF_OFFERED,
    effort=_IF_OFFERED,
    images=_IF_OFFERED,
    mcp_servers=_IF_OFFERED,
    tools=_IF_OFFERED,
    resume=_IF_OFFERED,
    fork=_IF_OFFERED,
    verified=False,
)

#: The files that most agents load by themselves.
INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md", ".agents/skills/*/SKILL.md")


def _refuses(options: Options) -> dict[str, str]:
    if options.project_config or not (found := leading_out(options.cwd, INSTRUCTION_FILES, imports=True)):
        return {}
    return {"project_config": f"it may load {found[0]}, which leads out of the repository; `True` allows that"}


def describe(agent: AcpAgent) -> AgentSpec:
    program, *args = agent.command
    transports = {"acp": Transport(AcpDriver, CAPABILITIES, _refuses)}
    return AgentSpec(
        id=agent.id,
        name=program if agent.id == "acp" else agent.id,
        programs=[program],
        args=args,
        transports=transports,
    )
