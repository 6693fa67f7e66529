"""A worker that was killed stays on the board until another comes. Nobody waits for the answers to its requests."""

import os
import socket

import sqlalchemy as sa

from ._database import Reader
from ._records import Worker
from ._schema import requests, workers


def has_exited(worker: Worker) -> bool:
    """Whether the worker's process is known to be gone. Of another machine's, only its lease can tell."""
    if worker.host != socket.gethostname() or os.name == "nt":  # where signal 0 would be Ctrl-C
        return False
    try:
        os.kill(worker.pid, 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return False


def exited(reader: Reader) -> list[str]:
    return [each.id for each in reader.records(Worker, workers, workers.c.state == "live") if has_exited(each)]


def is_waiting(reader: Reader) -> sa.ColumnElement[bool]:
    return sa.and_(requests.c.status == "waiting", requests.c.worker.not_in(exited(reader)))
