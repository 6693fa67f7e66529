"""Plays the agent's side of one process in a recording. It is run as a script, with `python -I -S`.

Before it goes past a message that the agent was sent, it waits for one of the same kind. Ids that were made up
afresh, and the working folder, take the place of the recorded ones.
"""

import json
import os
import sys
from typing import Any


def kind(message: Any) -> list[Any]:
    inner = message.get("request")
    subtype = inner.get("subtype") if isinstance(inner, dict) else None
    return [part for part in (message.get("method"), message.get("type"), subtype) if part] or ["an answer"]


def learn(recorded: Any, live: Any, key: str, renamed: dict[Any, Any]) -> None:
    if isinstance(recorded, dict) and isinstance(live, dict):
        for name in recorded.keys() & live.keys():
            learn(recorded[name], live[name], name, renamed)
    elif isinstance(recorded, str) and recorded != live and key.lower().endswith("id"):
        renamed[recorded] = live


def rename(value: Any, renamed: dict[Any, Any], old_cwd: str) -> Any:
    if isinstance(value, dict):
        return {name: rename(each, renamed, old_cwd) for name, each in value.items()}
    if isinstance(value, list):
        return [rename(each, renamed, old_cwd) for each in value]
    if isinstance(value, str):
        moved = value if old_cwd == os.sep else value.replace(old_cwd + os.sep, os.path.join(CWD, ""))
        return renamed.get(value, CWD if value == old_cwd else moved)
    return value


def replay(header: Any, entries: list[Any]) -> int:
    renamed: dict[Any, Any] = {}
    early: list[Any] = []
    for position, entry in enumerate(entries):
        if "from_agent" in entry:
            print(json.dumps(rename(entry["from_agent"], renamed, header["cwd"])), flush=True)
        elif "to_agent" in entry:
            wanted = kind(entry["to_agent"])
            while not (live := next((message for message in early if kind(message) == wanted), None)):
                if not (line := sys.stdin.buffer.readline()):
                    return 0
                early.append(json.loads(line))
                if kind(early[-1]) not in [kind(each["to_agent"]) for each in entries[position:] if "to_agent" in each]:
                    sent, expected = (" ".join(each) for each in (kind(early[-1]), wanted))
                    sys.exit(f"The program left the recording: it sent {sent} where {expected} was recorded")
            early.remove(live)
            learn(entry["to_agent"], live, "", renamed)
        elif code := entry.get("exit"):
            if code < 0:
                os.kill(os.getpid(), -code)
            return int(code)
    return 0


if __name__ == "__main__":
    CWD = sys.argv[2]
    with open(sys.argv[1], "rb") as file:
        first, *rest = json.load(file)
    sys.exit(replay(first, rest))
