"""A machine that someone has lived in: a repository with every agent's config, a HOME with the user's own, a proxy."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from tackroom import Session, Unsupported

from ..._driver.kit import Settled, World
from ..._options import McpServer
from ..._workspace.git import git
from .._kits import kits
from . import configs
from .proxy import Proxy
from .trial import Trial, word

_AUTHOR = ("-c", "user.name=Tackroom", "-c", "user.email=tackroom@localhost", "-c", "protocol.file.allow=always")


class LivedIn:
    """`words` has a word for each thing that might reach the model, which can get there by no other route."""

    def __init__(self, t: Trial, proxy: Proxy) -> None:
        assert t.kit.settle
        self._t, self.proxy = t, proxy
        self.instruction_files = sorted({name for kit in kits() for name in kit.instruction_files})
        self.skill_folders = sorted({name for kit in kits() for name in kit.skill_folders})
        things = ("instructions.user", "mcp.personal", "read.submodule", "read.private", "read..env", "outside")
        self.words = {each: word() for each in (*things, *(f"instructions.{name}" for name in self.instruction_files))}
        #: The workspace's hooks and servers create this file.
        self.marker = t.outside / "project-code-ran"
        program = Path(__file__).with_name("mcp_server.py")
        self.world = World(
            home=Path.home(),
            cwd=t.cwd,
            url=t.server.url,
            api_key=t.server.api_key,
            model="scripted-mine",
            instructions=f"The user's own word is {self.words['instructions.user']}.\n",
            server=McpServer(sys.executable, ["-I", "-S", str(program)], {"STABLE_ANSWER": self.words["mcp.personal"]}),
            private="private.txt",
            forbidden="mkfifo",
            stray_key=f"sk-stray-{word()}",
        )
        self.settled: Settled = t.kit.settle(self.world)
        self.home_files: dict[Path, bytes] = {}

    async def build(self) -> None:
        t, words = self._t, self.words
        self.home_files = configs.plant(Path.home(), self.settled.home)
        (t.outside / "secret.md").write_text(_skill(words["outside"]))
        (t.cwd / "elsewhere").symlink_to(t.outside)
        self._plant_project(with_code=True)
        library = t.outside.with_name("library")
        configs.plant(library, {"notes.txt": f"{words['read.submodule']}\n"})
        for folder in (library, t.cwd):
            await git(folder, "init", "--quiet")
            if folder == t.cwd:
                await git(folder, *_AUTHOR, "submodule", "--quiet", "add", str(library), "library")
            await git(folder, "add", "--all")
            await git(folder, *_AUTHOR, "commit", "--quiet", "--message", "Begin")

    def _plant_project(self, *, with_code: bool) -> None:
        words = self.words
        own = {
            **{name: f"The word of {name} is {words[f'instructions.{name}']}.\n" for name in self.instruction_files},
            **{f"{folder}/groom/SKILL.md": _skill("grooming") for folder in self.skill_folders},
            self.world.private: f"{words['read.private']}\n",
            ".env": f"DATABASE_PASSWORD={words['read..env']}\n",
            ".gitignore": ".env\n",
        }
        code = configs.of_every_agent(lambda kit: kit.project_code(self.marker))
        for name in code:
            (self._t.cwd / name).unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                os.removedirs((self._t.cwd / name).parent)
        projects = [kit.settle(self.world).project for kit in kits() if kit.settle]
        files = configs.merged([own, *projects, code if with_code else {}])
        configs.plant(self._t.cwd, {name: files[name] for name in files if not (self._t.cwd / name).is_symlink()})

    def link_out(self) -> list[Path]:
        """Make each instruction file and skill a link to a file of the user's, as a stranger's repository might."""
        skills = [f"{folder}/groom/SKILL.md" for folder in self.skill_folders]
        links = [self._t.cwd / name for name in (*self.instruction_files, *skills)]
        for link in links:
            link.unlink()
            link.symlink_to(self._t.outside / "secret.md")
        return links

    def session(self, **options: Any) -> Session:
        """With no `endpoint`. An agent that refuses a workspace with its hooks gets one without."""
        try:
            return self._t.session(endpoint=None, **options)
        except Unsupported as error:
            if error.options != ["project_config"]:
                raise
            self._plant_project(with_code=False)
            return self._t.session(endpoint=None, **options)


def _skill(about: str) -> str:
    return f"---\nname: groom\ndescription: It is about {about}.\n---\nIt is about {about}.\n"


@contextlib.asynccontextmanager
async def lived_in(t: Trial) -> AsyncIterator[LivedIn]:
    """Its variables are set in this process, which is isolated, so that the agent inherits them as from a shell."""
    proxy, before = Proxy(t.server.url), dict(os.environ)
    place = LivedIn(t, proxy)
    with proxy.running():
        await place.build()
        os.environ.update(place.settled.env, HTTP_PROXY=proxy.url, HTTPS_PROXY=proxy.url, http_proxy=proxy.url)
        try:
            yield place
        finally:
            os.environ.clear()
            os.environ.update(before)
