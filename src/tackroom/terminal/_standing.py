"""The narrowest rule that covers a request: what "always" means at a prompt, and which flag would allow it."""

import glob
import json
import os
import shlex
from pathlib import Path
from urllib.parse import urlsplit

from .._agents import registry
from .._events import PermissionRequest
from .._options import Options
from .._permissions import Decision, Rules
from .._policy.policy import Policy

ALL_EDITS = "edit:**"

# What these do depends on their next word, and what those do on all of their words.
_WITH_SUBCOMMANDS = {"git", "gh", "npm", "pnpm", "yarn", "bun", "cargo", "go", "pip", "docker", "kubectl", "make"}
_OPEN_ENDED = {
    *("sh", "bash", "zsh", "dash", "env", "sudo", "doas", "xargs", "find", "eval", "exec", "timeout", "nohup", "ssh"),
    *("python", "node", "npx", "uv", "uvx", "perl", "ruby", "awk", "sed", "rm", "mv", "cp", "dd", "curl", "wget"),
    *("tee", "ln", "chmod", "chown", "rsync", "scp", "tar", "kill", "pkill", "nice", "time", "watch", "command"),
}


def covers(rules: list[str], request: PermissionRequest, cwd: Path) -> bool:
    protected = [name for spec in registry.drivable() for name in spec.project_files]
    verdict = Policy(Options(cwd=cwd, permissions=Rules(allow=rules)), protected).judge(request)
    return isinstance(verdict, Decision) and verdict.allowed


def rules_for(request: PermissionRequest, cwd: Path) -> list[str]:
    """Empty where no rule short of the whole kind would cover it, such as a command with a redirection."""
    if request.kind == "edit" and covers([ALL_EDITS], request, cwd):
        return [ALL_EDITS]
    try:
        rules = [f"{request.kind}:{pattern}" for pattern in dict.fromkeys(_patterns(request)) if pattern.strip()]
    except ValueError:
        return []
    return rules if rules and covers(rules, request, cwd) else []


def _patterns(request: PermissionRequest) -> list[str]:
    if request.kind == "shell":
        from .._policy import shell

        return [_command_pattern(words) for words in shell.parse(request.command or "").needing_a_rule()]
    if request.kind in ("read", "search", "edit"):
        return [glob.escape(path) for path in request.paths]
    if request.kind == "fetch":
        return [glob.escape(urlsplit(str(request.input.get("url", ""))).hostname or "")]
    return [glob.escape(request.name)]


def _command_pattern(words: list[str]) -> str:
    program = os.path.basename(words[0]).rstrip("0123456789.")
    words = [glob.escape(word) for word in words]
    if program in _OPEN_ENDED or (program in _WITH_SUBCOMMANDS and (len(words) < 2 or words[1].startswith("-"))):
        return shlex.join(words)
    return shlex.join(words[: 1 + (program in _WITH_SUBCOMMANDS)]) + " *"


class StandingApprovals:
    """The "always" answers of one run. They are kept in memory only."""

    def __init__(self, cwd: Path) -> None:
        self._cwd = cwd
        self._rules: list[str] = []
        self._exact: set[str] = set()

    def allows(self, request: PermissionRequest) -> bool:
        return _identity(request) in self._exact or (bool(self._rules) and covers(self._rules, request, self._cwd))

    def scope(self, request: PermissionRequest) -> str:
        """What "always" would allow, in words."""
        rules = rules_for(request, self._cwd)
        if rules == [ALL_EDITS]:
            return "edits in this folder"
        patterns = ", ".join(rule.partition(":")[2] for rule in rules)
        if not rules or request.kind == "edit" or (request.kind == "shell" and "*" not in patterns):
            return {"shell": "this command", "edit": "this file"}.get(request.kind, "exactly this")
        return patterns

    def add(self, request: PermissionRequest) -> None:
        self._rules += rules_for(request, self._cwd)
        self._exact.add(_identity(request))


def _identity(request: PermissionRequest) -> str:
    detail = request.command or request.paths or (request.title, request.input)
    return json.dumps([request.kind, request.name, detail], default=str)
