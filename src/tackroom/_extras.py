"""Which extra holds a library that failed to import, and the command that installs it."""

import json
import re
import shlex
import sys
from pathlib import Path

_LIBRARIES = {
    "acp": "acp",
    "board": "sqlalchemy alembic psycopg",
    "codex": "codex_cli_bin",
    "llm": "pydantic_ai pathspec unidiff openai anthropic",
    "team": "dbos",
    "server": "fastapi jinja2 markupsafe ag_ui",
}
#: The commands that need several extras, and the one that includes them.
_WHOLE = {"serve": "server", "team": "team"}


def extra_for(error: BaseException | None, command: str | None = None) -> str | None:
    """The extra that would have prevented this error or its cause, if any would."""
    while isinstance(error, ImportError):
        for extra, libraries in _LIBRARIES.items():
            if isinstance(error, ModuleNotFoundError) and (error.name or "").split(".")[0] in libraries.split():
                return _WHOLE.get(command or "", extra)
        error = error.__cause__ or error.__context__
    return None


def install_command(extra: str) -> str:
    """Adds the extra from wherever this copy came from: a clone, a git URL or a wheel (PEP 610)."""
    from importlib import metadata
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    try:
        package = metadata.distribution("tackroom")
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        installer = (package.read_text("INSTALLER") or "").strip()
    except metadata.PackageNotFoundError:
        origin, installer = {}, ""
    words = [sys.executable, "-m", "pip", "install"]
    if installer == "uv":  # Its environments have no pip.
        words = ["uv", "pip", "install", "--python", sys.executable]
    if tool := _as_a_tool():  # Its next upgrade would take away what it had not installed itself.
        words, extra = tool[0], ",".join(sorted({*tool[1], extra}))

    url = origin.get("url", "")
    if vcs := origin.get("vcs_info"):
        url = url.replace("file:///", "file://localhost/")  # pip 23.2 refuses a URL with no host here.
        revision = f"@{vcs['requested_revision']}" if "requested_revision" in vcs else ""
        words.append(f"tackroom[{extra}] @ {vcs['vcs']}+{url}{revision}")
    elif url.startswith("file:"):
        words += ["-e"] * bool(origin.get("dir_info", {}).get("editable"))
        words.append(f"{url2pathname(urlsplit(url).path)}[{extra}]")
    elif url:
        words.append(f"tackroom[{extra}] @ {url}")
    else:
        return f"{shlex.join([*words, f'.[{extra}]'])} (in a clone of Tackroom)"
    return shlex.join(words)


def _as_a_tool() -> tuple[list[str], list[str]] | None:
    """If this environment is `uv tool`'s or pipx's for Tackroom, the command that installs it anew, and its extras."""
    import tomllib

    try:
        if (receipt := Path(sys.prefix, "uv-receipt.toml")).exists():
            main = tomllib.loads(receipt.read_text("utf-8"))["tool"]["requirements"][0]
            return (["uv", "tool", "install"], main.get("extras", [])) if main["name"] == "tackroom" else None
        main = json.loads(Path(sys.prefix, "pipx_metadata.json").read_bytes())["main_package"]
        extras = re.findall(r"[\w-]+", ",".join(re.findall(r"\[(.*?)\]", main["package_or_url"])[-1:]))
        return (["pipx", "install", "--force"], extras) if main["package"] == "tackroom" else None
    except (OSError, ValueError, LookupError):
        return None
