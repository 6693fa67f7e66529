"""The steps of action.yml. `install` needs only Python, and `run` runs in the environment that it makes."""

import asyncio
import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from urllib.parse import unquote

ROOT = Path(__file__).resolve().parent.parent
#: Whoever can write to these files sets the job's outputs, variables and PATH.
RUNNER_FILES = ("GITHUB_OUTPUT", "GITHUB_ENV", "GITHUB_PATH", "GITHUB_STATE", "GITHUB_STEP_SUMMARY")
#: In characters, of up to four bytes: an argument holds 128 KiB, and a step's summary 1 MiB.
LONGEST_DESCRIPTION, LONGEST_SUMMARY = 30_000, 200_000
APT = ["sudo", "-n", "apt-get", "-qq"]
PROFILE = "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict"
#: Tried in turn until a sandbox starts. Ubuntu 24.04 refuses bubblewrap its namespaces until it has a profile.
REMEDIES = [
    [[*APT, "update"], [*APT, "install", "bubblewrap"]],
    [[*APT, "install", "apparmor-profiles"], ["sudo", "-n", "apparmor_parser", "--replace", PROFILE]],
]


class Failure(Exception):
    pass


def given(name):
    return os.environ.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()


def lines(name):
    return [line.strip() for line in given(name).splitlines() if line.strip()]


def new_folder():
    return Path(tempfile.mkdtemp(prefix="tackroom-action-", dir=os.environ["RUNNER_TEMP"]))


def append(variable, text):
    with open(os.environ[variable], "a", encoding="utf-8") as file:
        file.write(text)


def set_output(name, value):
    """The value ends at a line that nobody can guess."""
    end = secrets.token_hex(16)
    append("GITHUB_OUTPUT", f"{name}<<{end}\n{value}\n{end}\n")


def summarise(text):
    """In a fence that it cannot close, so that it shows no link and loads no image."""
    text = text[:LONGEST_SUMMARY]
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    append("GITHUB_STEP_SUMMARY", f"{fence}text\n{text}\n{fence}\n")


@contextlib.contextmanager
def no_commands():
    """The runner obeys lines such as `::set-output` in a step's log, but not until it has seen this token again."""
    token = secrets.token_hex(16)
    print(f"::stop-commands::{token}", flush=True)
    try:
        yield
    finally:
        print(f"\n::{token}::", flush=True)


def set_up(*command):
    """Outside the workspace, whose .npmrc could name another registry."""
    return subprocess.run(command, cwd=os.environ["RUNNER_TEMP"], stdin=subprocess.DEVNULL).returncode == 0


def install():
    if os.name != "posix":
        raise Failure("Windows has no sandbox. Use a Linux runner.")
    folder = new_folder()
    venv.create(folder, symlinks=True)
    python, package = folder / "bin/python", ROOT if given("prompt") else f"{ROOT}[llm]"
    pip = [sys.executable, "-I", "-m", "pip", "--python", python]
    if not set_up(*pip, "install", "--quiet", "--no-compile", "--constraint", ROOT / "constraints.txt", package):
        raise Failure("pip could not install Tackroom. Its message is above.")
    set_output("python", python)
    return 0


def provide_agent(id):
    """One that the job lacks is installed at the version that Tackroom was tested with, where npm has it."""
    from tackroom._agents import registry, status
    from tackroom._options import Options

    spec = registry.lookup(id)
    package = re.fullmatch(r"npm install -g (\S+)", spec.install)
    if package and not status.installed(spec, Options(cwd=ROOT)):
        if not shutil.which("npm"):
            raise Failure(f"Installing {spec.name} needs npm. Add actions/setup-node before this step.")
        folder, wanted = new_folder(), f"{package[1]}@{spec.tested or 'latest'}"
        if not set_up("npm", "install", "--global", "--no-audit", "--no-fund", "--prefix", folder, wanted):
            raise Failure(f"npm could not install {wanted}. Its message is above.")
        os.environ["PATH"] += f"{os.pathsep}{folder / 'bin'}"


def provide_sandbox():
    """Only GitHub's own machines are altered. With no sandbox, a prompt fails and a review runs no commands."""
    from tackroom._sandbox.probe import obstacle

    if sys.platform == "linux" and os.environ.get("RUNNER_ENVIRONMENT") == "github-hosted":
        for commands in REMEDIES:
            if asyncio.run(obstacle()) is None:
                return
            for command in commands:
                set_up(*command)


def tackroom(command, cwd, *arguments, stdin=""):
    """Returns the exit code and stdout. The caller's `args` come first, so that they cannot undo one of ours."""
    env = {name: text for name, text in os.environ.items() if name not in RUNNER_FILES and name[:6] != "INPUT_"}
    words = [sys.executable, "-I", "-m", "tackroom", command, *lines("args"), f"--cwd={cwd}", *arguments]
    with no_commands():  # The runner reads stderr apart from stdout, so there a line could come after the token.
        done = subprocess.run(words, env=env, input=stdin.encode(), stdout=subprocess.PIPE, stderr=sys.stdout)
    return done.returncode, done.stdout.decode(errors="replace").removesuffix("\n")


def prompt(cwd, agents):
    flags = [*(f"--agent={agent}" for agent in agents), f"--permissions={given('permissions')}"]
    flags += [f"--until={given('until')}"] if given("until") else []
    code, answer = tackroom("run", cwd, *flags, "--sandbox", "--no-history", "-", stdin=given("prompt"))
    with no_commands():
        print(answer)
    set_output("answer", answer)
    if answer:
        summarise(answer)
    return code


def git(cwd, *arguments):
    return subprocess.run(["git", *arguments], cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def change(cwd):
    """Its base and its last commit, and what a pull request says of it."""
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    if pull := event.get("pull_request"):
        base, head, said = pull["base"]["sha"], pull["head"]["sha"], f"{pull['title']}\n\n{pull.get('body') or ''}"
    elif group := event.get("merge_group"):
        base, head, said = group["base_sha"], group["head_sha"], ""
    else:
        base, head, said = event.get("before", ""), "HEAD", ""
    if not (base := given("base") or base).strip("0"):
        raise Failure("This event has no earlier commit to compare with. Set `base`, such as origin/main.")
    commits = []
    for name in (base, head):
        if not (commit := git(cwd, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").stdout.strip()):
            remedy = "Give actions/checkout `fetch-depth: 0`."
            if git(cwd, "rev-parse", "--is-shallow-repository").stdout.strip() == "false":
                remedy = "It has its whole history, so a force push may have replaced that one."
                remedy += " Set `base` to one that it has, such as origin/main." * (name == base)
            raise Failure(f"The checkout has no commit {name}. {remedy}")
        commits.append(commit)
    return *commits, said.replace("\0", "").encode(errors="replace").decode()[:LONGEST_DESCRIPTION]


@contextlib.contextmanager
def configured_by(base, cwd):
    """The folder to review in. A tackroom.toml picks the model and holds deny rules, so it must be the base's."""
    if git(cwd, "diff", "--quiet", base, "--", ":(top,glob)**/tackroom.toml").returncode == 0:
        yield cwd
        return
    checkout = new_folder() / "base"
    if (added := git(cwd, "worktree", "add", "--detach", checkout, base)).returncode:
        raise Failure(f"git cannot check out the base, for its tackroom.toml: {added.stderr}")
    try:
        (folder := checkout / git(cwd, "rev-parse", "--show-prefix").stdout.strip()).mkdir(parents=True, exist_ok=True)
        yield folder
    finally:
        git(cwd, "worktree", "remove", "--force", checkout)


def review(cwd, agents):
    base, head, description = change(cwd)
    sarif = new_folder() / "review.sarif"
    flags = [f"--engine={agents[0]}"] if len(agents) == 1 else [f"--agent={agent}" for agent in agents]
    flags += [f"--exclude={pattern}" for pattern in lines("exclude")]
    flags += [f"--fail-on={given('fail-on')}"] if given("fail-on") else []
    flags += [f"--description={description}"] if description else []
    with configured_by(base, cwd) as folder:
        scope = ["--", f"{base}...{head}", *lines("paths")]
        code, printed = tackroom("review", folder, *flags, "--format=github", f"--sarif={sarif}", *scope)
    annotations = re.findall(r"^(::(?:error|warning|notice) (.*?)::(.*))", printed, re.MULTILINE)
    for line, _, _ in annotations:
        print(line)
    if sarif.exists():
        [log] = json.loads(sarif.read_bytes())["runs"]
        set_output("sarif-file", sarif)
        set_output("findings", len(log["results"]))
        # GitHub shows only ten annotations of each level.
        notes = log["invocations"][0]["toolExecutionNotifications"]
        left_out = [note for note in notes if note["level"] == "note"]
        discarded = [note["message"]["text"].format() for note in notes if note["level"] == "warning"]
        rows = [as_text(properties, message) for _, properties, message in annotations] + discarded or ["No findings."]
        places = (note["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for note in left_out)
        summarise("\n\n".join([*rows, *([f"Left out: {', '.join(map(unquote, places))}"] if left_out else [])]))
    return code


def as_text(properties, message):
    named = {name: unquote(value) for name, _, value in (each.partition("=") for each in properties.split(","))}
    place = ":".join(filter(None, (named.get("file"), named.get("line"))))
    return f"{place}: {named['title']}\n{unquote(message)}"


def run():
    from tackroom._agents import registry

    if not (agents := [name.strip() for line in lines("agent") for name in line.split(",") if name.strip()]):
        raise Failure("Set `agent`, such as claude or codex.")
    if not (cwd := Path(given("working-directory") or ".").absolute()).is_dir():
        raise Failure(f"There is no folder {cwd}. Correct `working-directory`.")
    kind, others = ("prompt", ["base", "paths", "exclude", "fail-on"]) if given("prompt") else ("review", ["until"])
    if unused := list(filter(given, others)):
        raise Failure(f"A {kind} takes no {', '.join(unused)}. With a `prompt` there is no review.")
    for id in (registry.parse(agent)[0] for agent in agents):
        if id in registry.BUILT_IN:
            provide_agent(id)
    provide_sandbox()
    code = prompt(cwd, agents) if kind == "prompt" else review(cwd, agents)
    set_output("exit-code", code)
    return code


if __name__ == "__main__":
    sys.stdout.reconfigure(encoding="utf-8")
    try:
        sys.exit({"install": install, "run": run}[sys.argv[1]]())
    except Failure as failure:
        print("::error::" + " ".join(str(failure).replace("%", "%25").split()))
        sys.exit(2)
