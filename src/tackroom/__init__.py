"""One API for every coding agent on a machine.

>>> print(tackroom.run_sync("codex", "Explain this repo").text)
"""

# Each name loads its module on first use, so that the command's `--help` pays for none of them.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import history as history
    from ._agents.status import Login, Status, detect
    from ._capabilities import Capabilities, Capability
    from ._errors import (
        AgentExited,
        AgentStalled,
        BudgetExceeded,
        ChecksFailed,
        ContextOverflow,
        InvalidInput,
        InvalidOutput,
        ModelError,
        NotAuthenticated,
        NotInstalled,
        ProtocolError,
        RateLimited,
        SessionNotFound,
        TackroomError,
        ToolError,
        TurnTimeout,
        Unsupported,
    )
    from ._events import (
        Check,
        Done,
        Event,
        Handoff,
        InTime,
        Notice,
        PermissionRequest,
        Plan,
        PlanStep,
        Question,
        Quota,
        Result,
        Retry,
        StopReason,
        TextDelta,
        ThinkingDelta,
        ToolCall,
        ToolKind,
        ToolResult,
        ToolStatus,
        ToolUpdate,
        Unknown,
        Usage,
        UsageUpdate,
    )
    from ._options import (
        AcpAgent,
        AgentChoice,
        AgentConfig,
        Answer,
        Command,
        Endpoint,
        Image,
        Prompt,
        Sandbox,
        SessionOptions,
        StrPath,
        Subagent,
        Tool,
        Until,
        UntilChoice,
    )
    from ._options.table import Answerer
    from ._permissions import Approver, Deny, Permissions, Preset, Rules
    from ._session.api import run, session, stream
    from ._session.chain import capabilities
    from ._session.entrant import RaceEntry
    from ._session.pool import Pool
    from ._session.race import Race, race, race_sync
    from ._session.session import Session
    from ._session.sync import SyncSession, SyncTurn, run_sync, session_sync, stream_sync
    from ._session.turn import Turn

    __version__: str

__all__ = [
    "AcpAgent",
    "AgentChoice",
    "AgentConfig",
    "AgentExited",
    "AgentStalled",
    "Answer",
    "Answerer",
    "Approver",
    "BudgetExceeded",
    "Capabilities",
    "Capability",
    "Check",
    "ChecksFailed",
    "Command",
    "ContextOverflow",
    "Deny",
    "Done",
    "Endpoint",
    "Event",
    "Handoff",
    "Image",
    "InTime",
    "InvalidInput",
    "InvalidOutput",
    "Login",
    "ModelError",
    "NotAuthenticated",
    "NotInstalled",
    "Notice",
    "PermissionRequest",
    "Permissions",
    "Plan",
    "PlanStep",
    "Pool",
    "Preset",
    "Prompt",
    "ProtocolError",
    "Question",
    "Quota",
    "Race",
    "RaceEntry",
    "RateLimited",
    "Result",
    "Retry",
    "Rules",
    "Sandbox",
    "Session",
    "SessionNotFound",
    "SessionOptions",
    "Status",
    "StopReason",
    "StrPath",
    "Subagent",
    "SyncSession",
    "SyncTurn",
    "TackroomError",
    "TextDelta",
    "ThinkingDelta",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolKind",
    "ToolResult",
    "ToolStatus",
    "ToolUpdate",
    "Turn",
    "TurnTimeout",
    "Unknown",
    "Unsupported",
    "Until",
    "UntilChoice",
    "Usage",
    "UsageUpdate",
    "capabilities",
    "detect",
    "race",
    "race_sync",
    "run",
    "run_sync",
    "session",
    "session_sync",
    "stream",
    "stream_sync",
]

_HOMES = {
    "_agents.status": "Login Status detect",
    "_capabilities": "Capabilities Capability",
    "_errors": (
        "AgentExited AgentStalled BudgetExceeded ContextOverflow InvalidInput InvalidOutput ModelError "
        "NotAuthenticated NotInstalled ProtocolError RateLimited SessionNotFound TackroomError ToolError TurnTimeout "
        "Unsupported ChecksFailed"
    ),
    "_events": (
        "Check Done Event Handoff InTime StopReason ToolKind ToolStatus Notice PermissionRequest Plan PlanStep "
        "Question Quota Result Retry TextDelta ThinkingDelta ToolCall ToolResult ToolUpdate Unknown Usage UsageUpdate"
    ),
    "_options": (
        "AcpAgent AgentConfig Command Endpoint Image Sandbox Subagent Tool Until "
        "AgentChoice Answer Prompt SessionOptions StrPath UntilChoice"
    ),
    "_options.table": "Answerer",
    "_permissions": "Approver Deny Permissions Preset Rules",
    "_session.api": "run session stream",
    "_session.chain": "capabilities",
    "_session.entrant": "RaceEntry",
    "_session.race": "Race race race_sync",
    "_session.pool": "Pool",
    "_session.session": "Session",
    "_session.sync": "SyncSession SyncTurn run_sync session_sync stream_sync",
    "_session.turn": "Turn",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name == "history":
            return __import__("history", globals(), fromlist=["read"], level=1)
        if name == "__version__":
            from importlib.metadata import version

            return version("tackroom")
        for module, names in _HOMES.items():
            if name in names.split():
                globals()[name] = value = getattr(__import__(module, globals(), fromlist=[name], level=1), name)
                return value
        raise AttributeError(f"module 'tackroom' has no attribute {name!r}")

    def __dir__():
        return __all__
