"""Starts the puppet through each agent's own driver."""

import asyncio
import shlex
import sys
from pathlib import Path

import psutil

from tackroom import AcpAgent, AgentConfig, TackroomError, TextDelta

from .dialects import DIALECTS

PUPPET = Path(__file__).with_name("puppet.py")


def puppet_program(dialect, folder):
    program = folder / f"puppet-{dialect}"
    program.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", "-S", str(PUPPET), dialect])} "$@"\n')
    program.chmod(0o755)
    return program


def puppet_agent(dialect, folder):
    program, wire = puppet_program(dialect, folder), DIALECTS[dialect]
    return AgentConfig(wire.agent, binary=program, transport=wire.transport) if wire.agent else AcpAgent([program])


async def drain(turn):
    """The events of a turn that has been entered, and the error that ended it or `None`."""
    events = []
    try:
        async for event in turn:
            events.append(event)
    except TackroomError as error:
        return events, error
    return events, None


def text_of(events):
    return "".join(event.text for event in events if isinstance(event, TextDelta) and not event.parent_id)


async def until(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


def gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def only(applies):
    """Run a test only in the dialects where its fault can occur."""

    def mark(test):
        test.only = applies
        return test

    return mark


long_lived = only(lambda wire: not wire.one_shot)
#: For a fault that is slow to show and that no driver has a part in.
one_dialect = only(lambda wire: wire.agent is None)
