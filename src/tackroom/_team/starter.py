"""The file that `tackroom team init` writes."""

import json
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from .._agents.status import Status
from .._errors import NotInstalled
from .._process.programs import which
from .._session.chain import capabilities

#: A file at the repository's root, and the command that usually tests such a project.
_CHECKS = {
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
    "pytest.ini": "pytest -q",
    "pyproject.toml": "pytest -q",
    "package.json": "npm test",
}
#: A lock file, and what installs from it.
_INSTALLS = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile",
    "package-lock.json": "npm ci",
    "package.json": "npm install --no-package-lock",
}


def starting_file(found: Sequence[Status], folder: Path) -> str:
    """A team of the installed agents, those that are logged in first, with another agent to review if there is one."""
    installed = [status for status in found if status.installed and capabilities(status.id).edit]
    logged_in = [status for status in installed if status.login != "missing"]
    agents = [status.id for status in sorted(logged_in or installed, key=lambda status: status.login != "ready")]
    if not agents:
        raise NotInstalled("No agent that can build is installed. `tackroom doctor` shows how to get one.")
    confined = [agent for agent in agents if capabilities(agent).sandbox]
    builders = (confined or agents)[:2]
    checks = [command for name, command in _CHECKS.items() if (folder / name).exists()][:1]
    if checks == ["pytest -q"] and (program := _pytest_off_path(folder)):
        checks = [f"{program} -q"]
    can_ask = all(capabilities(agent).ask for agent in builders)
    allow = [f"shell:{' '.join(command.split()[: 1 if 'pytest' in command else 2])} *" for command in checks if can_ask]
    setup = '# setup = ["make generate"]'
    if checks == ["npm test"]:
        install = next(command for name, command in _INSTALLS.items() if (folder / name).exists())
        setup = f"{'# ' if (folder / 'node_modules').is_dir() else ''}setup = {json.dumps([install])}"
    hosts = _npm_hosts(folder) if "npm test" in checks else []
    sandbox = f"{{ network = {json.dumps(hosts)} }}" if hosts else "true"
    commands = (
        f"sandbox = {sandbox}  # it runs any command, confined; `network` lists hosts for it and the checks"
        if confined
        else f"allow = {json.dumps(allow)}"
    )
    return f"""\
# Start this team with: tackroom team run --goal "What you want"

# These must pass on each task, and again once it is merged. They run what agents wrote, so they are confined.
# Each time they start in a clean checkout, which has a private copy of your .venv and node_modules.
checks = {json.dumps(checks)}
{setup}  # runs in each new copy, before the builder or the checks
# copy = [".env"]  # other ignored files that a task needs
branch = "tackroom/team"  # where finished work is merged
# human_review = true  # nothing is merged until you have approved it
# token_budget = 5_000_000

[members.planner]
role = "plan"
agent = "{agents[0]}"

[members.builder]
role = "build"
agent = {json.dumps(builders)}  # a later agent takes over when one meets a rate limit
permissions = "edit"  # "ask" leaves each request on the board for you
{commands}
count = 2

[members.reviewer]
role = "review"
agent = "{builders[-1]}"
"""


def _pytest_off_path(folder: Path) -> str | None:
    """The project's own, if its environment is not active."""
    for program in sorted(marker.parent / "bin/pytest" for marker in folder.glob("*/pyvenv.cfg")):
        if program.exists() and Path(shutil.which("pytest") or "").resolve() != program.resolve():
            return program.relative_to(folder).as_posix()
    return None


def _npm_hosts(folder: Path) -> list[str]:
    """Where the project's packages come from: the user's registry, and those that its lock files name."""
    said = ""
    if npm := which("npm"):
        said = subprocess.run([npm, "config", "get", "registry"], cwd=folder, capture_output=True, text=True).stdout
    for name in _INSTALLS:
        if (folder / name).is_file():
            text = (folder / name).read_text(errors="replace")
            said += "".join(re.findall(r"(?:resolved|tarball)\W+https?://\S+\s", text))
    return sorted(set(re.findall(r"https?://(?:[^/@\s]*@)?([\w.-]+(?::\d+)?)", said)))
