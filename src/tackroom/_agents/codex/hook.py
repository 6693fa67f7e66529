"""The hook that Codex runs before a command, given the file of settings that `rules.py` wrote.

It refuses what a rule forbids, and puts a comment before what a rule may allow: Codex matches its rules only against
plain commands, so it then asks. This runs by path, outside the package, and so imports only the standard library.
"""

import contextlib
import itertools
import json
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

MARK = "# asked\n"
#: Seconds for the whole check. Codex would run the command if it had to stop the hook.
_PATIENCE = 60
_OPERATORS = "();|&\n"
#: Lines that Codex surely cuts into the same words as we do.
_PLAIN = re.compile(r"[\w ./:=,@%+&|;-]*", re.ASCII)


def _commands(line: str) -> set[tuple[str, ...]]:
    lexer = shlex.shlex(line.partition("<<")[0], posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    words: list[str] = []
    with contextlib.suppress(ValueError):  # An open quote.
        words.extend(lexer)
    runs = itertools.groupby(words, lambda word: bool(word) and not word.strip(_OPERATORS))
    return {tuple(run) for is_operator, run in runs if not is_operator}


def _matches(line: str, settings: dict[str, Any]) -> Iterator[dict[str, str]]:
    """Codex itself says which rules match, since they are programs. A file that it cannot read may allow anything."""
    deadline = time.monotonic() + _PATIENCE
    for words, file in itertools.product(_commands(line), settings["files"]):
        check = [*settings["codex"], "execpolicy", "check", "--resolve-host-executables", "--rules", file, "--", *words]
        done = subprocess.run(check, capture_output=True, timeout=deadline - time.monotonic())
        if done.returncode:
            yield {"decision": "allow"}
        else:
            yield from (rule["prefixRuleMatch"] for rule in json.loads(done.stdout)["matchedRules"])


def _answer(line: str, settings: dict[str, Any]) -> dict[str, Any]:
    if line.startswith("apply_patch <<"):  # A patch is no command.
        return {}
    try:
        matches = list(_matches(line, settings))
    except Exception:
        return {"permissionDecision": "deny", "permissionDecisionReason": "It could not be checked against the rules."}
    for match in matches:
        if match["decision"] in settings["refused"]:
            reason = match.get("justification") or "A rule forbids this command."
            return {"permissionDecision": "deny", "permissionDecisionReason": reason}
    doubtful = sys.platform == "win32" or not _PLAIN.fullmatch(line)
    if settings["mark"] and (doubtful or any(match["decision"] == "allow" for match in matches)):
        return {"permissionDecision": "allow", "updatedInput": {"command": MARK + line}}
    return {}


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as file:
        answer = _answer(json.load(sys.stdin.buffer)["tool_input"]["command"], json.load(file))
    if answer:
        print(json.dumps({"hookSpecificOutput": {"hookEventName": "PreToolUse", **answer}}))
