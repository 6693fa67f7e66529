"""Test a program that uses coding agents, with no account and no network."""

from ._fake.agent import FakeAgent
from ._model_server import ModelServer
from ._override import override
from ._request import ModelRequest
from ._steps import Call, Delegate, Edit, Fail, Hold, Parallel, Pause, Read, Say, Shell, Stall, Step, Think, Write

__all__ = [
    "Call",
    "Delegate",
    "Edit",
    "Fail",
    "FakeAgent",
    "Hold",
    "ModelRequest",
    "ModelServer",
    "Parallel",
    "Pause",
    "Read",
    "Say",
    "Shell",
    "Stall",
    "Step",
    "Think",
    "Write",
    "override",
]
