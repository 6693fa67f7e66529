"""An agent that misbehaves to order, in any dialect: `puppet.py DIALECT`. Each prompt is Python, which it runs.

The prompt sees this module's names. In $PUPPET_START, more of the same runs before the handshake.
"""

import json
import os
import queue
import signal  # noqa: F401
import sys
import threading
import time
from time import sleep  # noqa: F401

sys.path.append(os.path.dirname(__file__))
from dialects import DIALECTS

wire = DIALECTS[sys.argv[1]]()
cancelled = threading.Event()
answers = queue.SimpleQueue()
writing = threading.Lock()
exit = os._exit


def lines(messages):
    return b"".join(json.dumps(message, separators=(",", ":")).encode() + b"\n" for message in messages)


def write(data):
    with writing:
        view = memoryview(data)
        while view:
            view = view[os.write(1, view) :]


def send(messages):
    write(lines(messages))


def delta(text):
    """A line of text. Bytes stand in its JSON string as they are."""
    return lines(wire.text("@@")).replace(b"@@", text) if isinstance(text, bytes) else lines(wire.text(text))


def say(text):
    write(delta(text))


def end():
    send(wire.end())


def await_cancel():
    cancelled.wait()
    send(wire.cancelled())


def ask(command):
    send(wire.permission(command))
    return wire.allows(answers.get())


def flood(megabytes):
    """Stream text, and keep the file `sent` at the number of megabytes so far."""
    piece = delta("x" * 200)
    for done in range(megabytes):
        if cancelled.is_set():
            return
        write(piece * (2**20 // len(piece)))
        mark("sent", done + 1)


def mark(name, value=""):
    """Leave a file for the test, whole or not at all."""
    with open(f"{name}.new", "w") as file:
        file.write(str(value))
    os.replace(f"{name}.new", name)


def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.01)


def complain(text):
    os.write(2, text.encode() + b"\n")


def perform(code):
    try:
        send(wire.begin())
        exec(code.rpartition("</session-note>")[2].lstrip(), globals())
    except BaseException:
        sys.excepthook(*sys.exc_info())
        exit(99)
    if wire.one_shot:
        exit(0)


def serve():
    exec(os.environ.get("PUPPET_START", ""), globals())
    if wire.one_shot:
        perform(sys.stdin.read())
    for line in sys.stdin.buffer:
        kind, content, replies = wire.hear(json.loads(line))
        if kind == "prompt":
            cancelled.clear()
        send(replies)
        if kind == "prompt":
            threading.Thread(target=perform, args=(content,), daemon=True).start()
        elif kind == "cancel":
            cancelled.set()
        elif kind == "answer":
            answers.put(content)
    on_eof()


def on_eof():
    exit(0)


if __name__ == "__main__":
    serve()
