"""What we must know of Claude Code's own config, since a session turns part of it off and overrides another."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from ..._driver import homes, instruction_files
from ..._driver.driver import Json
from ..._errors import InvalidInput

T = TypeVar("T")

EFFORTS = ("low", "medium", "high", "xhigh", "max")

_FROM_ITS_PROJECT = re.compile(r"^(Read|Edit|Write|Glob|Grep|NotebookEdit)\(/(?!/)")


class _Permissions(Struct):
    deny: list[Any] = []


class _ProjectSettings(Struct):
    permissions: _Permissions = field(default_factory=_Permissions)


class _Filesystem(Struct, rename="camel"):
    deny_read: list[str] = []


class _OwnSandbox(Struct):
    filesystem: _Filesystem = field(default_factory=_Filesystem)


class _Settings(Struct, rename="camel"):
    env: Json = {}
    claude_md_excludes: list[str] = []


class _Project(Struct, rename="camel"):
    mcp_servers: Json = {}
    disabled_mcp_servers: list[str] = []


class _State(Struct, rename="camel"):
    env: Json = {}
    mcp_servers: Json = {}
    projects: Json = {}


class _Place(Struct, rename="camel"):
    install_path: str = ""
    install_location: str = ""


class _Installed(Struct):
    plugins: dict[str, list[_Place]] = {}


class _Marketplace(Struct):
    plugins: list[Json] = []


class UserConfig:
    """`~/.claude/settings.json` and `~/.claude.json`. Claude Code goes on without one that is broken, and so do we."""

    def __init__(self, env: Mapping[str, str], cwd: Path) -> None:
        moved = env.get("CLAUDE_CONFIG_DIR")
        self.folder = Path(moved) if moved else homes.user_home(env) / ".claude"
        whole = _load(self.folder / "settings.json")
        settings = _as(whole, _Settings)
        state = _as(_load((self.folder if moved else self.folder.parent) / ".claude.json"), _State)
        project = _as(state.projects.get(_project_key(cwd)), _Project)
        self.env = {name: str(value) for name, value in (state.env | settings.env).items()}
        self.excluded = settings.claude_md_excludes
        self.wants_agents_md = "claude-md-and-agents-md" in str(whole)
        #: Those of plain `claude mcp add`. They are the user's own, but go off with the project's settings.
        self.local_servers = {k: v for k, v in project.mcp_servers.items() if k not in project.disabled_mcp_servers}
        self.server_names = [*state.mcp_servers, *self.local_servers]
        #: The variables that a server's entry or a helper such as `apiKeyHelper` refers to.
        self.variables: list[str] = re.findall(r"\$\{?(\w+)", str([whole, state.mcp_servers, self.local_servers]))

    def language_servers(self) -> Iterator[str]:
        """The plug-ins that bring one, in their own files or in their marketplace's entry."""
        for id, copies in _as(_load(self.folder / "plugins/installed_plugins.json"), _Installed).plugins.items():
            for folder in (Path(copy.install_path) for copy in copies):
                if (folder / ".lsp.json").exists() or "lspServers" in _load(folder / ".claude-plugin/plugin.json"):
                    yield id
        for market, place in _load(self.folder / "plugins/known_marketplaces.json").items():
            at = Path(_as(place, _Place).install_location)
            entries = _as(_load(at if at.is_file() else at / ".claude-plugin/marketplace.json"), _Marketplace).plugins
            yield from (f"{entry.get('name')}@{market}" for entry in entries if "lspServers" in entry)


def project_exclusions(cwd: Path) -> list[str]:
    return [each for file in _project_settings(cwd) for each in _as(_load(file), _Settings).claude_md_excludes]


def project_env(cwd: Path) -> dict[str, str]:
    settings = (_as(_load(file), _Settings) for file in _project_settings(cwd))
    return {name: str(value) for each in settings for name, value in each.env.items()}


def project_denials(cwd: Path) -> list[str]:
    """The workspace's deny rules, fit for a file elsewhere: there `/path` would start from that file's folder."""
    rules = []
    for file in _project_settings(cwd):
        anchor = re.sub(r"([*?\[\]])", r"\\\1", file.parent.parent.resolve().as_posix())
        anchor = re.sub(r"^(\w):", lambda drive: f"/{drive[1].lower()}", anchor)
        for rule in _as(_load(file), _ProjectSettings).permissions.deny:
            if isinstance(rule, str):
                found = _FROM_ITS_PROJECT.match(rule)
                rules.append(f"{found[1]}(/{anchor}/{rule[found.end() :]}" if found else rule)
    return rules


def unreadable(user: UserConfig, cwd: Path) -> Iterator[str]:
    """The patterns of all `Read` deny rules, and of its own sandbox's `denyRead`, from the root or from `cwd`."""
    files = [(user.folder / "settings.json", user.folder), *((f, f.parent.parent) for f in _project_settings(cwd))]
    for file, base in files:
        settings = _load(file)
        rules = (re.fullmatch(r"Read\((.+)\)", str(rule)) for rule in _as(settings, _ProjectSettings).permissions.deny)
        for path in (rule[1] for rule in rules if rule):
            if path.startswith("/"):
                yield path[1:] if path.startswith("//") else f"{base}{path}"
            else:
                yield path if "/" in path.rstrip("/") else f"**/{path}"
        for path in _as(settings.get("sandbox"), _OwnSandbox).filesystem.deny_read:
            yield path if path.startswith("~") else str(base / path)


def _project_settings(cwd: Path) -> Iterator[Path]:
    for folder in instruction_files.repository_folders(cwd):
        yield from (folder / ".claude/settings.json", folder / ".claude/settings.local.json")


def _project_key(cwd: Path) -> str:
    """Claude Code files a project under the root of its repository, and a worktree under that of its main one."""
    root = instruction_files.repository_folders(cwd.resolve())[0]
    with contextlib.suppress(OSError, ValueError):
        own = root / (root / ".git").read_text("utf-8").removeprefix("gitdir:").strip()
        common = (own / (own / "commondir").read_text("utf-8").strip()).resolve()
        root = common.parent if common.name == ".git" else common
    return root.as_posix()


def _load(file: Path) -> Json:
    try:
        return homes.read_settings(file)
    except (InvalidInput, OSError):
        return {}


def _as(value: object, type: type[T]) -> T:
    try:
        return msgspec.convert(value, type)
    except msgspec.ValidationError:
        return type()
