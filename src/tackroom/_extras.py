"""Which extra holds a library that failed to import, and the command that installs it."""

import json
import shlex
import sys

_LIBRARIES = {
    "codex": "codex_cli_bin",
    "llm": "pydantic_ai unidiff openai anthropic",
    "team": "sqlalchemy alembic dbos psycopg",
    "server": "acp fastapi jinja2 ag_ui",
}


def extra_for(error: BaseException | None, command: str | None = None) -> str | None:
    """The extra that would have prevented this error or its cause, if any would."""
    while isinstance(error, ImportError):
        for extra, libraries in _LIBRARIES.items():
            if isinstance(error, ModuleNotFoundError) and (error.name or "").split(".")[0] in libraries.split():
                return "server" if command == "serve" else extra  # `server` includes the others.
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
