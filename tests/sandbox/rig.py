"""Runs commands in a real sandbox, as an agent starts its shell."""

import contextlib
import os

from tackroom import Sandbox
from tackroom._globbing import paths_in
from tackroom._process.process import capture
from tackroom._sandbox.confinement import Confinement
from tackroom._sandbox.limits import limits_for

GIT = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "protocol.file.allow=always"]


@contextlib.asynccontextmanager
async def confined(cwd, permissions="edit", **limits):
    """Gives a function that runs a command, with the sandbox as its `box` and the notices as its `notices`."""
    env, notices = dict(os.environ), []
    protected = [".claude", ".github/hooks", ".env"]
    async with Confinement(
        await limits_for(Sandbox(**limits), cwd, env, permissions, protected), env, on_notice=notices.append
    ) as box:

        async def run(command):
            done = await capture([str(box.shell()), "-c", command], cwd=cwd, env=env)
            return done.exit_code, (done.stdout + done.stderr).strip()

        run.box, run.notices = box, notices
        yield run


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in paths_in(folder, "**/*") if ".git/" not in str(path))
