"""The names that a plug-in needs. Its entry point, in the group `tackroom.agents`, names an `AgentSpec`."""

from ._acp.driver import AcpDriver
from ._capabilities import Capabilities, emulated, native, unsupported
from ._driver.driver import Launch
from ._driver.spec import AgentSpec, Transport

__all__ = ["AcpDriver", "AgentSpec", "Capabilities", "Launch", "Transport", "emulated", "native", "unsupported"]
