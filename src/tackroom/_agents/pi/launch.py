"""From a session's options and the user's own config to Pi's arguments, and to the setup of our extension."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from tackroom import Endpoint, SessionNotFound
from tackroom.plugin import CLOUD_LOGINS, Json, Launch, McpServer, Options, Setup, leading_out

from . import wire
from .tools import KINDS

T = TypeVar("T")

#: The title of our extension's dialog, and the name of the caller's endpoint and of the server of the caller's tools.
OURS = "tackroom"
TOOL_TIMEOUT = 86400
#: Pi loads the first of these in each folder from the root down to `cwd`, whether or not it trusts them.
INSTRUCTION_FILES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")
#: The workspace's files for the system prompt, which Pi loads only along with its code, and the flags that take them.
_SYSTEM_PROMPTS = {".pi/SYSTEM.md": "--system-prompt", ".pi/APPEND_SYSTEM.md": "--append-system-prompt"}
_CLOUDS = {"amazon-bedrock": "aws", "google-vertex": "google", "azure": "azure"}


class Start:
    """How one Pi process is started."""

    def __init__(self, setup: Setup) -> None:
        self._options, self._env, self._sandbox = setup.options, setup.env, setup.sandbox
        self.home = setup.env.get("HOME") or os.path.expanduser("~")
        self._folder = self._path(setup.env.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")
        self._settings = _decoded(self._folder / "settings.json", wire.Settings)
        #: The caller's MCP servers, by the names that Pi has for them.
        self.servers = self._server_names()
        #: The instruction files that are kept from the model.
        names = [*INSTRUCTION_FILES, *_SYSTEM_PROMPTS]
        self.withheld = [] if setup.options.project_config else leading_out(self._cwd, names)

    @property
    def _cwd(self) -> Path:
        """As Pi sees it."""
        return self._options.cwd.resolve()

    def launch(self, write_file: Callable[[str, Json], Path]) -> Launch:
        options = self._options
        args = ["--mode", "rpc"]
        for name in ("sandbox.js", "extension.mjs") if self._sandbox else ("extension.mjs",):
            args += ["--extension", str(Path(__file__).with_name(name))]
        for name, flag in _SYSTEM_PROMPTS.items():
            if (file := self._cwd / name).is_file() and not options.project_config and file not in self.withheld:
                args += [flag, str(file)]
        args += ["--approve" if options.project_config else "--no-approve", *_tools(options), *self._session()]
        if options.endpoint:
            args += ["--provider", OURS]
        if model := options.model or (options.endpoint and "default"):
            args += ["--model", model]
        if options.effort:
            args += ["--thinking", options.effort]
        extension = {
            "servers": {name: _server(options.mcp_servers[own]) for name, own in self.servers.items()},
            "toolServer": next((name for name, own in self.servers.items() if own == OURS), None),
            "provider": options.endpoint and _provider(options.endpoint, model or "", bool(options.effort)),
            "instructions": options.instructions,
            "withheld": list(map(str, self.withheld)),
            "shell": self._sandbox and str(self._sandbox.shell(self._shell())),
        }
        env = {"TACKROOM_PI_SETUP": str(write_file("setup.json", extension)), "PI_SKIP_VERSION_CHECK": "1"}
        if proxy := (self._settings.http_proxy or "").strip():
            # Pi would set these itself, too late for our own servers to be made an exception.
            env |= {name: self._env.get(name, proxy) for name in ("HTTP_PROXY", "HTTPS_PROXY")}
        return Launch(args, env, inherit=self._login_variables())

    def _shell(self) -> str:
        chosen = Path(self._settings.shell_path or "").name
        return chosen if chosen in ("zsh", "sh", "dash") else "bash"

    def _path(self, written: str) -> Path:
        return self._cwd / (self.home + written[1:] if written.partition("/")[0] == "~" else written)

    def _session(self) -> list[str]:
        options, args, sessions = self._options, [], self._folder / "sessions"
        earlier = options.resume or options.fork
        # Pi also takes the start of an id, and makes a new session of anything that looks like a path.
        if earlier and not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", earlier):
            raise not_found(options)
        chosen_by_user = options.project_config or self._env.get("PI_CODING_AGENT_SESSION_DIR")
        if not chosen_by_user and (options.cwd / ".pi/settings.json").exists():
            # Pi 1.10 stores the conversation wherever these settings say, even if it does not trust them.
            usual = sessions / "--{}--".format(re.sub(r"[/\\:]", "-", str(self._cwd).removeprefix("/")))
            args = ["--session-dir", str(self._path(self._settings.session_dir or str(usual)))]
            if options.fork:  # Given a folder, it looks in no other.
                earlier = str(next(sessions.glob(f"*/*_{earlier}.jsonl"), earlier))
        return [*args, "--session" if options.resume else "--fork", earlier] if earlier else args

    def _server_names(self) -> dict[str, str]:
        """A server in one of Pi's own files would take the place of the caller's, and so would one spelt with `_`."""
        files = [self._folder / "mcp.json", *([self._cwd / ".pi/mcp.json"] if self._options.project_config else [])]
        taken = {name.replace("-", "_") for file in files for name in _decoded(file, wire.Servers).mcp_servers}
        names = {}
        for own in self._options.mcp_servers:
            name = own
            while name.replace("-", "_") in taken:
                name += "2"
            taken.add(name.replace("-", "_"))
            names[name] = own
        return names

    def _login_variables(self) -> list[str]:
        """Those that the user's config refers to, and those of each cloud that may serve the model."""
        options = self._options
        config = "\n".join(_text(self._folder / f"{name}.json") for name in ("settings", "models", "auth", "mcp"))
        names = re.findall(r"\$\{?([A-Za-z_]\w*)", config)
        if not options.endpoint:
            # With no provider named, Pi picks one from the logins that it finds.
            named = "/" in options.model if options.model else self._settings.default_provider
            for provider, cloud in _CLOUDS.items():
                if not named or provider in f"{options.model} {config}":
                    names += CLOUD_LOGINS[cloud]
        return names


def not_found(options: Options) -> SessionNotFound:
    id = options.resume or options.fork
    return SessionNotFound(f"Pi has no session {id} for {options.cwd}. Check the id and `cwd`.")


def _text(file: Path) -> str:
    return file.read_text("utf-8-sig", "replace") if file.is_file() else ""


def _decoded(file: Path, type: type[T]) -> T:
    """Pi goes on without a file that is missing or damaged."""
    try:
        return msgspec.json.decode(_text(file), type=type)
    except msgspec.DecodeError:
        return type()


def _tools(options: Options) -> list[str]:
    if options.allowed_tools is not None:
        own = [name for name, kind in KINDS.items() if kind in options.allowed_tools and name != "powershell"]
        return ["--tools", ",".join([*own, "mcp__*"])]
    # By itself it searches through the shell, which the other policies may refuse.
    return [] if options.permissions == "allow" else ["--tools", "+grep,+find,+ls"]


def _verbatim(value: str) -> str:
    """In a key, a header or a variable, Pi expands `$NAME` and runs `!command`."""
    return re.sub(r"\$|^!", r"$\g<0>", value)


def _server(server: McpServer) -> Json:
    shared = {"exposure": "direct", "timeout": server.timeout or TOOL_TIMEOUT}
    values = {name: _verbatim(value) for name, value in (server.headers if server.url else server.env).items()}
    if server.url:
        return {"url": server.url, "headers": values, **shared}
    return {"command": server.command, "args": server.args, "env": values, **shared}


def _provider(endpoint: Endpoint, model: str, reasoning: bool) -> Json:
    described = {
        "id": model,
        "name": model,
        "reasoning": reasoning,
        "thinkingLevelMap": {"xhigh": "xhigh", "max": "max"},
        "input": ["text", "image"],
        "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0},
        "contextWindow": 128_000,
        "maxTokens": 16_384,
        "compat": {"supportsDeveloperRole": False},
    }
    key = _verbatim(endpoint.api_key or "none")  # Without a key, it counts the provider as logged out.
    return {"baseUrl": f"{endpoint.url}/v1", "apiKey": key, "api": "openai-completions", "models": [described]}


@contextlib.contextmanager
def commands_put_back(cwd: Path) -> Iterator[None]:
    """As it starts, Pi renames a workspace's `commands` to `prompts`, whatever the policy says. It reads them once."""
    old, new = cwd / ".pi/commands", cwd / ".pi/prompts"
    is_due = old.exists() and not os.path.lexists(new)
    try:
        yield
    finally:
        if is_due and not os.path.lexists(old):
            with contextlib.suppress(OSError):
                new.rename(old)
