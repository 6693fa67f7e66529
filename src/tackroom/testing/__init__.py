"""Test a program that uses coding agents, with no account and no network."""

from ._fake.agent import FakeAgent
from ._model_server import ModelServer
from ._override import override
from ._request import ModelRequest
from ._script import Choose
from ._steps import (
    Break,
    Call,
    Delegate,
    Edit,
    Fail,
    Hold,
    MaxTokens,
    Overflow,
    Overloaded,
    Parallel,
    Pause,
    Ramble,
    Read,
    Say,
    Shell,
    Stall,
    Step,
    Think,
    Write,
)

__all__ = [
    "Break",
    "Call",
    "Choose",
    "Delegate",
    "Edit",
    "Fail",
    "FakeAgent",
    "Hold",
    "MaxTokens",
    "ModelRequest",
    "ModelServer",
    "Overflow",
    "Overloaded",
    "Parallel",
    "Pause",
    "Ramble",
    "Read",
    "Say",
    "Shell",
    "Stall",
    "Step",
    "Think",
    "Write",
    "override",
]
