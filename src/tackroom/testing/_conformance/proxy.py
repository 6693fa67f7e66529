"""A stand-in for a company's HTTP proxy. It passes on only what is for the scripted model, and notes the rest."""

from __future__ import annotations

import contextlib
import socket
import socketserver
import threading
from collections.abc import Iterator
from urllib.parse import urlsplit


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, model_url: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model = urlsplit(model_url)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        #: The `host:port` of each request that it refused.
        self.refused: list[str] = []

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield
        finally:
            self.shutdown()
            self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    server: Proxy

    def handle(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            head = self.request.recv(65536)
            method, target, _ = head.decode("latin-1").split(" ", 2)
            address = target if method == "CONNECT" else urlsplit(target).netloc
            if address != self.server.model.netloc:
                self.server.refused.append(address)
                self.request.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
                return
            with socket.create_connection(("127.0.0.1", self.server.model.port or 80)) as model:
                if method == "CONNECT":
                    self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    model.sendall(head)  # The model's server takes a whole URL for a path.
                threading.Thread(target=_carry, args=(self.request, model), daemon=True).start()
                _carry(model, self.request)


def _carry(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
