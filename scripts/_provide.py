"""Installs what the demo and the tests need into a cache, once. It needs only Python itself."""

import fcntl
import glob
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from itertools import chain
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(f"Tackroom needs Python 3.11 or newer, and this is {sys.version.split()[0]}. Run this with a newer one.")

import tomllib

ROOT = Path(__file__).resolve().parent.parent
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("TACKROOM_DEV_CACHE") or USER_CACHE / "tackroom-dev").absolute()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
CONSTRAINTS = ROOT / "constraints.txt"
OLDEST_NODE = (22, 19)  # Pi's requirement

# Many container images set this. Each process would then compile all that it imports, and we start thousands.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def say(text):
    print(f"==> {text}", file=sys.stderr, flush=True)


def succeeds(*command, **how):
    return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, **how).returncode == 0


def digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def pip(python, action, *arguments, constraints=CONSTRAINTS):
    """pip's output is shown only if it fails."""
    command = [python, "-m", "pip", action, "--quiet", "--constraint", constraints, *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        sys.stderr.buffer.write(done.stdout)
    return done.returncode == 0


def installed(folder, arguments, constraints=CONSTRAINTS, also=None, base=sys.executable):
    """A virtual environment with what pip installs for these arguments. Returns its folder of programs."""
    python, stamp = folder / "bin/python", folder / "installed"
    # The pins count by what they say. Their path differs between checkouts that share the cache.
    wanted = digest([each for each in arguments if each != str(constraints)], constraints.read_text(), also)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The tests and the lint may start together.
        if python.exists() and stamp.exists() and stamp.read_text() == wanted:
            return python.parent
        say(f"Installing the Python packages into {folder} (a minute or two, once)")
        if not (folder / "bin/pip").exists() and not succeeds(base, "-m", "venv", "--clear", folder):
            sys.exit("Cannot make a virtual environment. On Debian or Ubuntu, install python3-venv.")
        if not pip(python, "install", "--no-compile", *arguments, constraints=constraints):
            sys.exit("pip could not install the packages. Its message is above.")
        stamp.write_text(wanted)
    return python.parent


def environment(name, extra, tools=(), constraints=CONSTRAINTS):
    """One with this checkout installed in it."""
    folder = CACHE / "environments" / f"{name}-{digest(ROOT, sys.version_info[:2])}"
    return installed(folder, ["--editable", f"{ROOT}[{extra}]", *tools], constraints, PROJECT["project"])


def development_environment():
    return environment("test", "all", PROJECT["dependency-groups"]["dev"])


def lowest_environment():
    """Each dependency is at its floor, so pip fails if one of them rules out another's."""
    project = PROJECT["project"]
    needs = "\n".join(chain(project["dependencies"], *project["optional-dependencies"].values()))
    floors = [f"{name}=={floor}" for name, floor in re.findall(r"^([\w-]+).*?>=([\w.]+)", needs, re.MULTILINE)]
    # The quick tests do not run these three, and schemathesis would raise our floors.
    tools = [name for name in PROJECT["dependency-groups"]["dev"] if name not in ("mypy", "ruff", "schemathesis")]
    # The SDK must be of the same release as the API, which is a dependency.
    pinned = {*tools} - {"opentelemetry-sdk"}
    pins = [line for line in CONSTRAINTS.read_text().splitlines() if line.partition("==")[0] in pinned]
    CACHE.mkdir(parents=True, exist_ok=True)
    (constraints := CACHE / "lowest.txt").write_text("\n".join([*floors, *pins, ""]))
    return environment("lowest", "all", tools, constraints)


def clients():
    """The list is complete, so pip has nothing to work out."""
    pins, base = ROOT / "scripts/clients/requirements.txt", Path(sys.executable)
    if sys.version_info >= (3, 15):  # LiteLLM needs fastuuid, which has no wheel for it.
        base = CACHE / "python/bin/python"
        if not base.exists():
            from_conda_forge(CACHE / "python", "python=3.13")
    if base.exists():
        installed(CACHE / "environments/clients", ["--no-deps", "--requirement", str(pins)], pins, base=base)


def wheels(python):
    """What installing Tackroom from a wheel or a git URL needs, for the test that does so without a network."""
    project = PROJECT["project"]
    needs = [*PROJECT["build-system"]["requires"], *project["dependencies"], *project["optional-dependencies"]["codex"]]
    stamp = CACHE / "wheels" / digest(needs, CONSTRAINTS.read_text(), sys.version_info[:2])
    if not stamp.exists():
        say("Downloading the wheels for the installation test")
        if pip(python, "download", "--dest", stamp.parent, *needs):
            stamp.touch()


def from_conda_forge(folder, package):
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if not conda:
        return say(f"Found no {package}, and no micromamba or conda to install it. The tests that need it cannot run.")
    say(f"Installing {package} into {folder}")
    if not succeeds(conda, "create", "-qy", "-p", folder, "--override-channels", "-c", "conda-forge", package):
        shutil.rmtree(folder, ignore_errors=True)
    return None


def node():
    folder = CACHE / "node"
    if found := shutil.which("node", path=folder / "bin") or shutil.which("node"):
        version = subprocess.run([found, "--version"], capture_output=True, text=True).stdout
        if tuple(map(int, re.findall(r"\d+", version))) >= OLDEST_NODE:
            return
    from_conda_forge(folder, "nodejs=22")


def agents():
    node()
    manifest, folder = ROOT / "scripts/agents/package.json", CACHE / "agents"
    # npm writes this file last, so an install that was interrupted does not count.
    record = folder / "node_modules/.package-lock.json"
    installed = json.loads(record.read_text())["packages"] if record.exists() else {}
    pins = json.loads(manifest.read_text())["dependencies"]
    if all(installed.get(f"node_modules/{name}", {}).get("version") == version for name, version in pins.items()):
        return None
    path = os.pathsep.join([str(CACHE / "node/bin"), os.environ["PATH"]])
    if not (npm := shutil.which("npm", path=path)):
        return say("Found no npm, so the tests of real agents cannot run. Install Node.js 22.")
    say(f"Installing the pinned agents into {folder} (2.5 GB)")
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(manifest, folder)
    (folder / "package-lock.json").unlink(missing_ok=True)  # With it, npm also installs the builds for musl.
    if not succeeds(npm, "install", "--no-audit", "--no-fund", cwd=folder, env=os.environ | {"PATH": path}):
        say("npm could not install the agents, so their tests cannot run.")
    return None


def postgres():
    folders = [os.environ["PATH"], *glob.glob("/usr/lib/postgresql/*/bin"), str(CACHE / "postgres/bin")]
    if not shutil.which("initdb", path=os.pathsep.join(folders)):
        from_conda_forge(CACHE / "postgres", "postgresql")


def validators():
    """actionlint judges the workflows, and Microsoft's SARIF Multitool what a review writes."""
    if not (CACHE / "actionlint/bin/actionlint").exists():
        from_conda_forge(CACHE / "actionlint", "actionlint=1.7.12")
    package, folder = f"@microsoft/sarif-multitool-{sys.platform}@5.7.0", CACHE / "sarif"
    if (stamp := folder / digest(package)).exists():
        return
    say(f"Installing {package} into {folder}")
    folder.mkdir(parents=True, exist_ok=True)
    env = os.environ | {"PATH": os.pathsep.join([str(CACHE / "node/bin"), os.environ["PATH"]])}
    npm = shutil.which("npm", path=env["PATH"])
    if npm and succeeds(npm, "install", "--no-audit", "--no-fund", "--prefix", folder, package, env=env):
        stamp.touch()
    else:
        say("npm could not install it, so the tests of SARIF cannot run.")


def bubblewrap(python):
    """The system's if it has one, and else the one that comes with the `codex` extra. Say so if neither can work."""
    code = "import asyncio, sys, tackroom._sandbox.probe as probe; sys.exit(asyncio.run(probe.obstacle()))"
    if sys.platform == "linux" and not succeeds(python, "-c", code):
        say("Without a sandbox, the tests of it, and of teams' checks, will fail. The remedies are above.")


def chromium(python):
    """The tests look for `chromium` on their PATH, which includes the cache's `bin`."""
    link = CACHE / "bin/chromium"
    if shutil.which("chromium") or link.exists():
        return
    found = shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not found:
        say("Downloading Chromium")
        env = os.environ | {"PLAYWRIGHT_BROWSERS_PATH": str(CACHE / "browsers")}
        if succeeds(python, "-m", "playwright", "install", "--no-shell", "chromium", env=env):
            found = next((CACHE / "browsers").glob("chromium-*/*/chrome"), None)
    if not found:
        say("Found no Chromium, so the browser tests cannot run. Install it with your package manager.")
        return
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(found)
