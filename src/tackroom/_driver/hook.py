"""The program that an agent runs around a tool call. It relays the call to the session, and the answer back.

An agent refuses the call on exit code 2 and lets it through on any other, so every failure here must give 2.
It runs by path, outside the package, and so imports only the standard library.
"""

import socket
import sys


def relay(address_file: str) -> bytes:
    with open(address_file, "rb") as file:
        port, token = file.read().split()
    with socket.create_connection(("127.0.0.1", int(port))) as connection:
        connection.sendall(token + b"\n" + sys.stdin.buffer.read())
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


if __name__ == "__main__":
    try:
        answer = relay(sys.argv[1])
    except BaseException:
        answer = b""
    if not answer.startswith(b"yes"):
        sys.stderr.buffer.write(answer.removeprefix(b"no ") or b"The call could not be checked.")
        sys.exit(2)
    sys.stdout.buffer.write(answer.removeprefix(b"yes"))
