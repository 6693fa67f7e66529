"""Any other program that speaks ACP."""

from .._capabilities import Capabilities, native
from .._driver.spec import AgentSpec, Transport
from .._options import AcpAgent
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


def describe(agent: AcpAgent) -> AgentSpec:
    program, *args = agent.command
    transports = {"acp": Transport(AcpDriver, CAPABILITIES)}
    return AgentSpec(
        id=agent.id,
        name=program if agent.id == "acp" else agent.id,
        programs=[program],
        args=args,
        transports=transports,
    )
