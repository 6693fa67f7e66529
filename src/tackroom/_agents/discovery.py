"""Finds an agent's program, and the Node it needs, also from a cron job or a desktop app with a bare PATH."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from .._driver.spec import AgentSpec
from .._errors import NotInstalled
from .._process.platform import unwrap_launcher
from .._process.process import capture
from .._process.programs import which

#: When this variable is set, its folders are the only ones searched.
ONLY = "TACKROOM_AGENT_PATH"

_ABOVE_BIN = ("NPM_CONFIG_PREFIX", "npm_config_prefix", "VOLTA_HOME", "BUN_INSTALL", "HOMEBREW_PREFIX")
_IN_HOME = (".local/bin", ".npm-global/bin", ".volta/bin", ".bun/bin", ".local/share/pnpm", "bin")
_SYSTEM = ("/opt/homebrew/bin", "/home/linuxbrew/.linuxbrew/bin", "/usr/local/bin", "/usr/bin")
_NVM, _FNM = "versions/node/*/bin", "node-versions/*/installation/bin"

_node_versions: dict[tuple[Path, float], tuple[int, ...]] = {}


def places(env: Mapping[str, str], system: Sequence[str] = _SYSTEM) -> Iterator[Path]:
    """The folders to search, in order. A relative one would let the workspace supply the agent, so none is."""
    only = env.get(ONLY, os.environ.get(ONLY))
    listed = env.get("PATH", "") if only is None else only
    yield from (Path(folder) for folder in listed.split(os.pathsep) if os.path.isabs(folder))
    if only is not None:
        return
    home = Path(env.get("HOME") or Path.home())
    yield from (Path(env[name], "bin") for name in _ABOVE_BIN if os.path.isabs(env.get(name, "")))
    if (npmrc := home / ".npmrc").is_file():
        for prefix in re.findall(r"^\s*prefix\s*=\s*(.+?)\s*$", npmrc.read_text("utf-8-sig", "replace"), re.MULTILINE):
            yield home / re.sub(r"^(~|\$\{HOME\})/", "", prefix.strip("\"'")) / "bin"
    yield from (home / folder for folder in _IN_HOME)
    for root, pattern in (
        (env.get("NVM_DIR") or home / ".nvm", _NVM),
        (env.get("FNM_DIR") or home / ".local/share/fnm", _FNM),
        (home / "Library/Application Support/fnm", _FNM),
        (home / ".fnm", _FNM),
    ):
        yield from sorted(Path(root).glob(pattern), key=lambda folder: numbers(str(folder)), reverse=True)
    if "APPDATA" in env:
        yield Path(env["APPDATA"], "npm")
    yield from map(Path, system)


def numbers(text: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", text))


def _copies(name: str, env: Mapping[str, str]) -> Iterator[Path]:
    if os.path.dirname(name):
        found = [which(os.path.expanduser(name))]
        return (Path(path) for path in found if path)
    return (Path(path) for folder in places(env) if (path := which(name, folder)))


def find(spec: AgentSpec, env: Mapping[str, str], binary: str | None = None) -> Path:
    """The agent's program. `binary` overrides the search."""
    for name in [binary] if binary else spec.programs:
        for path in _copies(name, env):
            return path
    if binary:
        raise NotInstalled(f"{binary} is not an executable file. Correct `binary`, or leave it out.", agent=spec.id)
    if spec.bundled and ONLY not in env and ONLY not in os.environ and (bundled := spec.bundled()):
        return Path(bundled)
    remedy = f"Install it with `{spec.install}`." if spec.install else "Install it, or give its full path."
    raise NotInstalled(f"{spec.name} is not installed: found no {spec.programs[0]!r}. {remedy}", agent=spec.id)


async def command_for(spec: AgentSpec, program: Path, env: Mapping[str, str]) -> list[str]:
    """The words that start `program`. A Node script gets a Node that is new enough, whatever PATH holds."""
    folder = program.parent
    try:
        program = unwrap_launcher(program)
        with program.open("rb") as file:
            first_line = file.readline(200)
    except PermissionError:
        first_line = b""  # It may be executable without being readable.
    except OSError as error:
        raise NotInstalled(f"Cannot start {spec.name}: {error}.", agent=spec.id) from error
    if not (shebang := re.match(rb"#!\s*\S*env\s+(?:-S\s+)?node\b(.*)", first_line)):
        return [str(program), *spec.args]

    # The Node beside the script is the one that installed it.
    beside = which("node.exe" if os.name == "nt" else "node", folder)
    for node in _chain(Path(beside) if beside else None, _copies("node", env)):
        if not spec.node or await _node_version(node, env) >= spec.node:
            return [str(node), *shebang[1].decode().split(), str(program), *spec.args]
    wanted = f"Node {'.'.join(map(str, spec.node))} or newer" if spec.node else "Node"
    raise NotInstalled(f"{spec.name} needs {wanted}, and none was found. Install Node.js.", agent=spec.id)


def _chain(first: Path | None, rest: Iterator[Path]) -> Iterator[Path]:
    if first:
        yield first
    yield from rest


async def _node_version(node: Path, env: Mapping[str, str]) -> tuple[int, ...]:
    key = (node, node.stat().st_mtime)
    if key not in _node_versions:
        try:
            _node_versions[key] = numbers((await capture([str(node), "--version"], cwd=node.parent, env=env)).stdout)
        except OSError:
            return ()
    return _node_versions[key]
