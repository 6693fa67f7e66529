"""The names that a plug-in needs. Its entry point, in the group `tackroom.agents`, names an `AgentSpec`."""

from ._agents.spec import AgentSpec, Transport
from ._capabilities import Capabilities, emulated, native, unsupported
from ._protocols.acp import AcpDriver
from ._protocols.driver import Launch

__all__ = ["AcpDriver", "AgentSpec", "Capabilities", "Launch", "Transport", "emulated", "native", "unsupported"]
