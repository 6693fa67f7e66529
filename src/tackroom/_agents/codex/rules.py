"""Codex's rules for commands. Those that allow are taken out of play, and those that forbid always hold."""

import hashlib
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from ..._driver.driver import Driver, Json
from ..._errors import Unsupported
from . import hook, wire
from .config import allows_all
from .own import Layer, OwnConfig

_RESTRICTS = re.compile(r"""decision\s*=\s*["'](?:prompt|forbidden)["']""")
#: A rule for the shell itself matches the marked command too.
_WHOLE_SHELL = re.compile(
    r"""pattern\s*=\s*\[\s*["'](?:[^"']*/)?(?:bash|zsh|sh|pwsh|powershell)["'][\s,]*(?:["']-\w+["'][\s,]*)*\]"""
)


class CommandRules:
    """`codex exec` can ignore its rules, but only all of them. The app-server of 0.177 cannot, and loads them by trust.

    So where the rules that Codex would obey are not those that should hold, our `hook` makes up the difference.
    """

    def __init__(self, driver: Driver, own: OwnConfig) -> None:
        self._driver = driver
        self._files = {file: text for layer in (*own.trusted, *own.untrusted) for file, text in layer.rules.items()}
        #: The rules that would let a command past the caller's policy, and the files that Codex does not load.
        self.approvals = [each for each in _rules(own.trusted) if not _RESTRICTS.search(each[1])]
        if allows_all(driver.options):
            self.approvals = []
        self._unloaded = [file for file, rule in _rules(own.untrusted) if _RESTRICTS.search(rule)]

    def hook_config(self, codex: Sequence[str], *, can_ask: bool) -> Json:
        """This goes on the command line, since only there does Codex take a hook for one session."""
        if not (self.approvals or self._unloaded):
            return {}
        # Codex has read its rules once, so the hook must not see a later change either.
        files = [str(self._driver.write_file(f"rules/{n}.rules", text)) for n, text in enumerate(self._files.values())]
        refused = ["forbidden"] if can_ask else ["forbidden", "prompt"]
        settings = {"codex": codex, "files": files, "refused": refused, "mark": can_ask and bool(self.approvals)}
        join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
        command = join([sys.executable, "-I", "-S", hook.__file__, str(self._driver.write_file("hook.json", settings))])
        group = {
            "matcher": "^Bash$",
            "hooks": [{"type": "command", "command": command, "timeout": 600, "async": False}],
        }
        config: Json = {"features.hooks": True, "hooks.PreToolUse": [group]}
        if not can_ask:  # There is no `hooks/list` to give the key and the hash under which a hook is trusted.
            identity = msgspec.json.encode({"event_name": "pre_tool_use", **group}, order="sorted")
            source = "C:\\<session-flags>\\config.toml" if os.name == "nt" else "/<session-flags>/config.toml"
            trust = {"trusted_hash": f"sha256:{hashlib.sha256(identity).hexdigest()}"}
            config["hooks.state"] = {f"{source}:pre_tool_use:0:0": trust}
        return config

    def hook_states(self, hooks: list[wire.Hook]) -> Json:
        """Trusts our hook, and switches off those that would answer a request in our place.

        Raises `Unsupported` where ours would not do its job.
        """
        can_hook = any(each.source == "sessionFlags" for each in hooks)
        for file, rule in self.approvals:
            if _WHOLE_SHELL.search(rule) or not can_hook:
                raise Unsupported(
                    f'A rule in {file} lets Codex run commands without asking. Remove it, or use permissions="allow".',
                    options=["permissions"],
                )
        if self._unloaded and not can_hook:
            raise Unsupported(
                f"Codex runs no hook of ours here, so the rules in {self._unloaded[0]} need project_config=True.",
                options=["project_config"],
            )
        states: Json = {}
        for each in hooks:
            if each.event_name == "permissionRequest":
                states[each.key] = {"enabled": False}
            elif each.source in ("sessionFlags", "project"):
                enabled = each.source == "sessionFlags" or bool(self._driver.options.project_config)
                states[each.key] = {"enabled": enabled, "trusted_hash": each.current_hash}
        return states


def _rules(layers: Iterable[Layer]) -> Iterator[tuple[Path, str]]:
    for file, text in (each for layer in layers for each in layer.rules.items()):
        yield from ((file, rule) for rule in re.sub(r"(?m)^\s*#.*", "", text).split("prefix_rule")[1:])
