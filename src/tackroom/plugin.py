"""The names that a plug-in needs. Its entry point, in the group `tackroom.agents`, names an `AgentSpec`."""

from ._acp.calls import Call
from ._acp.driver import AcpDriver
from ._capabilities import Capabilities, emulated, native, unsupported
from ._driver import variables as _variables
from ._driver.diffs import unified_diff, written_diff
from ._driver.driver import Driver, Json, Launch, Parts, Setup, View
from ._driver.failures import status_in
from ._driver.instruction_files import leading_out
from ._driver.kit import Files, Kit, Settled, World
from ._driver.sink import Sink
from ._driver.spec import AgentSpec, Layout, Transport
from ._events import ToolKind
from ._options import McpServer, Options
from ._permissions import Decision
from ._process.process import Captured, Process

#: The variables that log in to a cloud which serves models, for `AgentSpec.variables` or `Launch.inherit`.
CLOUD_LOGINS = {"aws": _variables.AWS, "azure": _variables.AZURE, "google": _variables.GOOGLE_CLOUD}

__all__ = [
    "CLOUD_LOGINS",
    "AcpDriver",
    "AgentSpec",
    "Call",
    "Capabilities",
    "Captured",
    "Decision",
    "Driver",
    "Files",
    "Json",
    "Kit",
    "Launch",
    "Layout",
    "McpServer",
    "Options",
    "Parts",
    "Process",
    "Settled",
    "Setup",
    "Sink",
    "ToolKind",
    "Transport",
    "View",
    "World",
    "emulated",
    "leading_out",
    "native",
    "status_in",
    "unified_diff",
    "unsupported",
    "written_diff",
]
