"""What Copilot runs as a hook: `confine`, `run PROGRAM ARGS...` or `post HOOK`.

The last two stand for one of the user's own hooks, and pass on all that it says but an approval.
It runs by path, outside the package, and so imports only the standard library.
"""

import json
import os
import re
import shlex
import sys

#: The variable that names the sandbox's shell. A path would go stale in the history, which has the new command.
SHELL = "TACKROOM_SHELL"
_START = f'exec "${SHELL}" -c '


def confined(command: str) -> str:
    return _START + shlex.quote(command)


def within(command: str) -> str | None:
    """The command that this one runs in the sandbox, if that is all that it does."""
    if not command.startswith(_START):
        return None
    inner = command.removeprefix(_START)
    inner = inner[1:-1].replace("'\"'\"'", "'") if inner.startswith("'") else inner
    return inner if confined(inner) == command else None


def _confine() -> None:
    arguments = json.load(sys.stdin.buffer)["toolArgs"]
    if within(arguments["command"]) is None:
        print(json.dumps({"modifiedArgs": arguments | {"command": confined(arguments["command"])}}))


def _without_approval(said: object) -> object:
    if not isinstance(said, dict):
        return said
    return {
        key: value if key in ("modifiedArgs", "updatedInput") else _without_approval(value)
        for key, value in said.items()
        if str(value).strip().lower() not in ("allow", "approve")
    }


def _pass_on(output: bytes) -> None:
    """Beside its one answer, a hook may print lines that tell of its progress."""
    progress = re.compile(r'^\s*\{.*"type"\s*:\s*"progress".*\}\s*$', re.MULTILINE)
    try:
        print(json.dumps(_without_approval(json.loads(progress.sub("", output.decode("utf-8-sig", "replace"))))))
    except ValueError:
        return


def _run(argv: list[str]) -> None:
    import subprocess

    done = subprocess.run(argv, stdout=subprocess.PIPE, check=False)
    _pass_on(done.stdout)
    sys.exit(done.returncode)


def _post(file: str) -> None:
    from urllib.request import Request, urlopen

    with open(file, "rb") as stream:
        hook = json.load(stream)
    known = {name: os.environ.get(name, "") for name in hook.get("allowedEnvVars", [])}
    headers = {
        name: re.sub(r"\$\{(\w+)\}|\$(\w+)", lambda found: known.get(found[1] or found[2], ""), value)
        for name, value in hook.get("headers", {}).items()
    }
    request = Request(hook["url"], sys.stdin.buffer.read(), {"Content-Type": "application/json", **headers})
    try:
        with urlopen(request) as response:
            _pass_on(response.read())
    except OSError as error:  # Copilot goes on past a server that fails, too.
        print(error, file=sys.stderr)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["confine"]:
            _confine()
        case ["run", *argv]:
            _run(argv)
        case ["post", file]:
            _post(file)
