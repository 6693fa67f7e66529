"""What the bots' tests share: a diff, scripted answers, and a repository to work in."""

import json
import subprocess

from tackroom.testing import Call, Say

DIFF = "--- a/app.py\n+++ b/app.py\n@@ -1,2 +1,2 @@\n a = 1\n-b = 2\n+b = a / 0\n"


def answer(**value):
    """However the engine asks for a typed answer."""
    return lambda request: Call("final_result", value) if "final_result" in request.tools else Say(json.dumps(value))


def found(line=2, severity="high", reason="Divides by zero.", file="app.py", **more):
    return {"file": file, "line": line, "severity": severity, "reason": reason, **more}


def git(folder, *args, stdin=None):
    settings = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "protocol.file.allow=always"]
    return subprocess.run(["git", *settings, *args], cwd=folder, input=stdin, check=True, capture_output=True).stdout


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def commit(folder, files):
    """Commit these files and all other changes, in a repository that is made if need be."""
    write(folder, files)
    if not (folder / ".git").exists():
        git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Change")
    return folder
