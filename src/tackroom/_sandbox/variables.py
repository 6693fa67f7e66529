"""Which variables a confined command sees, and which its agent must not."""

import os
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from .._process import git_settings
from .._process.secrets import SHORTEST, is_secret
from . import toolchains
from .limits import Limits

_SECRET_WORDS = ("KEY", "TOKEN", "SECRET", "PASSW", "CREDENTIAL", "AUTH", "COOKIE", "TACKROOM_")
_LOGIN_IN_URL = re.compile(r"://([^/\s@]*:[^/\s@]+|[^/\s@]{16,})@")
#: These name what the sandbox does not have.
_ELSEWHERE = ("XDG_RUNTIME_DIR", "DBUS_*", "SSH_*", "DOCKER_HOST", "DISPLAY", "WAYLAND_DISPLAY", "*_PROXY")
#: Where tools keep what they download. The sandbox has folders of its own for that, in the usual places.
_IN_HOME = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CONFIG_HOME": ".config",
    "PIP_CACHE_DIR": ".cache/pip",
    "UV_CACHE_DIR": ".cache/uv",
    "npm_config_cache": ".npm",
    "NPM_CONFIG_CACHE": ".npm",
    "GOCACHE": ".cache/go-build",
}
#: Where programs look for code.
_SEARCHED = ("PATH", "PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH")
_WHEN_ONLINE = {"CARGO_HOME": ".cargo", "GOMODCACHE": "go/pkg/mod", "GOPATH": "go"}


class Variables:
    """`env` is the environment before anything was added for an agent.

    Of that, commands see the variables in `given`, and the others but for `logins` (patterns) and those that look
    secret.
    """

    def __init__(self, limits: Limits, env: Mapping[str, str], given: Iterable[str], logins: Iterable[str]) -> None:
        self._limits, self.env = limits, env
        given, patterns = set(given), (*logins, *_ELSEWHERE, "TACKROOM_*", "GIT_CONFIG_VALUE_*")

        def hidden(name: str, value: str) -> bool:
            listed = any(fnmatchcase(name.upper(), pattern) for pattern in patterns)
            return listed or is_secret(name) or bool(_LOGIN_IN_URL.search(value))

        self._inherited = {name: value for name, value in env.items() if name in given or not hidden(name, value)}
        self._agents_own: dict[str, str] = {}

    def withhold(self, variables: Mapping[str, str]) -> None:
        self._agents_own |= {name: value for name, value in variables.items() if self.env.get(name) != value}

    def rules(self, home: Path, tmp: Path, proxy_port: int) -> dict[str, dict[str, str]]:
        inherited, network = self._inherited, self._limits.network
        withheld = {name: value for name, value in self.env.items() if name not in inherited} | self._agents_own
        secrets = [value for name, value in withheld.items() if is_secret(name) and len(value) >= SHORTEST]
        fixed = {name: inherited[name] for name in (*self._agents_own, *_SEARCHED) if name in inherited}
        fixed |= {"HOME": str(home), "TMPDIR": str(tmp), "GIT_OPTIONAL_LOCKS": "0"}
        if network:  # Node's `fetch` needs it. Node 22 then warns at each start that it is experimental.
            fixed["NODE_USE_ENV_PROXY"] = "1"
        fixed |= dict.fromkeys(["PATH", toolchains.PATH_VARIABLE], self.env.get("PATH") or os.defpath)
        moved = _IN_HOME | (_WHEN_ONLINE if network else {})
        for name in moved.keys() & inherited.keys():
            if not self._is_writable(inherited[name]):
                fixed[name] = str(home / moved[name])
        for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
            fixed[name] = fixed[name.lower()] = f"http://127.0.0.1:{proxy_port}"
        direct = [each for each in ("localhost", "127.0.0.1", "::1") if each not in network]
        fixed["NO_PROXY"] = fixed["no_proxy"] = ",".join(direct)
        settings = [pair for pair in git_settings.read(self.env) if not toolchains.is_private(*pair)]
        return {
            "inherited": inherited,
            "withheld": dict.fromkeys(withheld, ""),
            "secret words": dict.fromkeys(_SECRET_WORDS, ""),
            "secrets": dict.fromkeys(secrets, ""),
            "set": fixed | git_settings.as_variables(settings),
        }

    def for_agent(self, env: Mapping[str, str]) -> dict[str, str]:
        """The agent is not confined, so it must not run a `git` or an `rg` that a command has left on its PATH.

        Nor may its git take files that a command wrote for a bare repository, whose config can name programs.
        """
        safe = {name: value for name, value in env.items() if name not in _SEARCHED}
        for name in _SEARCHED:
            if kept := [each for each in env.get(name, "").split(os.pathsep) if not self._is_writable(each)]:
                safe[name] = os.pathsep.join(kept)
        return {"PATH": os.defpath, **safe, **git_settings.without_bare_repositories(env)}

    def _is_writable(self, path: str) -> bool:
        places = (Path(os.path.normpath(path)), Path(os.path.realpath(path)))
        roots = [*self._limits.write, *(name for name, real in self._limits.links.items() if real == self._limits.cwd)]
        frozen = any(places[1].is_relative_to(each) for each in self._limits.unwritable)
        inside = any(place.is_relative_to(root) for place in places for root in roots)
        return not os.path.isabs(path) or (inside and not frozen)
