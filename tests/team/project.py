"""A repository with a board and a team, driven through the real command."""

import json
import subprocess
import sys
import time
from pathlib import Path

from tackroom.board import Board

TACKROOM = [sys.executable, "-m", "tackroom"]
# For the agents' scripts and the checks. `once NAME` is true the first time, and `gate NAME` waits there until opened.
PRELUDE = """
NOTES={notes}
once() {{ mkdir "$NOTES/$1" 2>/dev/null; }}
gate() {{ if once "$1"; then until [ -e "$NOTES/open" ]; do sleep 0.1; done; fi; }}
told() {{ case "$PROMPT" in *"$1"*) true;; *) false;; esac; }}
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=User", "-c", "user.email=user@example.com"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True, stderr=-1).strip()


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.1)
    return found


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
    return "[" + ", ".join(map(toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


class Project:
    def __init__(self, folder, location):
        self.folder, self.location = folder, location
        self.repo, self.notes = folder / "repo", folder / "notes"
        self.repo.mkdir()
        self.notes.mkdir()
        (self.repo / "README.md").write_text("# Units\n\n## Conversions\n")
        git(self.repo, "init", "-b", "main")
        git(self.repo, "add", ".")
        git(self.repo, "commit", "-m", "Start")
        self.board = Board(location)
        self.lead = self.board.member("lead")
        self._processes = []

    def script(self, name, body):
        path = self.folder / f"{name}.sh"
        path.write_text("#!/bin/sh\n" + PRELUDE.format(notes=self.notes) + body)
        path.chmod(0o755)
        return str(path)

    def member(self, role, body, **options):
        command = [sys.executable, "-S", str(Path(__file__).with_name("shell_agent.py")), self.script(role, body)]
        return {"role": role, "command": command, **options}

    def team(self, name="team.toml", **settings):
        (self.folder / name).write_text("".join(f"{key} = {toml(value)}\n" for key, value in settings.items()))

    def start(self, verb="run", *arguments, cwd=None, file="team.toml"):
        command = [*TACKROOM, "team", verb, self.folder / file, "--board", self.location, *arguments]
        process = subprocess.Popen(command, cwd=cwd or self.repo, stdin=-3, stdout=-1, stderr=-2, text=True)
        self._processes.append(process)
        return process

    def finish(self, process, code=0):
        output = process.communicate(timeout=150)[0]
        assert process.returncode == code, output
        assert "Traceback" not in output, output
        return output

    def run(self, *arguments, code=0):
        return self.finish(self.start("run", *arguments), code)

    def command(self, *arguments):
        return subprocess.check_output([*TACKROOM, "board", "--board", self.location, *arguments], text=True)

    def reached(self, gate):
        eventually((self.notes / gate).exists)

    def files(self, repo=None):
        return git(repo or self.repo, "ls-tree", "-r", "--name-only", "tackroom/team").splitlines()

    def merges(self, repo=None):
        return git(repo or self.repo, "log", "--first-parent", "--merges", "--format=%s", "tackroom/team").splitlines()

    def prompts(self, task_id):
        return [entry.data["text"] for entry in self.board.transcript(task_id) if entry.data["type"] == "prompt"]

    def close(self):
        for process in self._processes:
            if process.returncode is None:
                process.kill()
                print(process.communicate()[0])
        self.board.close()
