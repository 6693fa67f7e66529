"""The server of the caller's tools, over stdio: each line is posted to the address in a private file.

That server keeps no state, and ends a call when its connection closes. This runs by path, outside the package, and so
imports only the standard library.
"""

import contextlib
import json
import os
import socket
import sys
import threading
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlsplit

PARSE_ERROR, INTERNAL_ERROR = -32700, -32603


class Bridge:
    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self._address, self._headers = urlsplit(url), headers | {"Content-Type": "application/json"}
        #: By id, the requests that have been neither answered nor cancelled.
        self._open: dict[object, socket.socket] = {}
        self._writing = threading.Lock()

    def take(self, line: bytes) -> None:
        try:
            message = json.loads(line)
            id = message.get("id")
            if message.get("method") == "notifications/cancelled":
                self._cancel(message["params"]["requestId"])
            elif id is not None and "method" in message:
                self._begin(id, line)
        except (ValueError, TypeError, LookupError, AttributeError):
            self._refuse(None, PARSE_ERROR, "This is not one JSON-RPC message.")

    def _begin(self, id: object, line: bytes) -> None:
        connection = HTTPConnection(self._address.netloc)
        try:
            connection.connect()
        except OSError as error:
            return self._refuse(id, INTERNAL_ERROR, f"The tools cannot be reached: {error}")
        self._open[id] = connection.sock
        return threading.Thread(target=self._relay, args=(id, line, connection), daemon=True).start()

    def _cancel(self, id: object) -> None:
        if opened := self._open.pop(id, None):
            with contextlib.suppress(OSError):
                opened.shutdown(socket.SHUT_RDWR)

    def _relay(self, id: object, line: bytes, connection: HTTPConnection) -> None:
        problem = "The connection to the tools was lost."
        with contextlib.closing(connection), contextlib.suppress(OSError, HTTPException, ValueError):
            connection.request("POST", self._address.path, line, self._headers)
            response = connection.getresponse()
            if response.headers.get_content_type() == "text/event-stream":
                messages = (json.loads(each[5:]) for each in response if each.startswith(b"data:"))
            elif response.headers.get_content_type() == "application/json":
                messages = (json.loads(each) | {"id": id} for each in [response.read()])
            else:
                raise ValueError(problem := response.read().decode(errors="replace"))
            for message in messages:
                if self._open.pop(id, None) if "id" in message else id in self._open:
                    self._write(message)
        if self._open.pop(id, None):
            self._refuse(id, INTERNAL_ERROR, problem)

    def _refuse(self, id: object, code: int, why: str) -> None:
        self._write({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": why}})

    def _write(self, message: dict[str, Any]) -> None:
        with self._writing:
            print(json.dumps(message), flush=True)


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as file:
        bridge = Bridge(**json.load(file))
    for received in filter(bytes.strip, sys.stdin.buffer):
        bridge.take(received)
    os._exit(0)  # An ordinary exit could wait for a thread's lock on stdout.
