"""How either of Goose's transports is started: its program, its variables, and a stand-in for its folders."""

import asyncio
import logging
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import msgspec

from ..._driver import homes
from ..._driver.driver import Driver, Launch, View
from ..._driver.launchers import behind_launcher
from ..._errors import Unsupported
from . import plugins
from .own import OwnConfig
from .workspace import SKILL_FOLDERS, Workspace

log = logging.getLogger("tackroom")

#: The stand-in has its own of these, and of the copies that Goose makes of them.
_REPLACED = ("config.", "permission.", "tackroom-")
#: Providers that are agents themselves, and run commands and edit files without asking Goose.
_AGENTS = re.compile(r"claude-code|codex|gemini-cli|cursor-agent|.*-acp")


class Launcher:
    """The stand-in lacks the approvals in permission.yaml, which would hold in every mode. The rest is the user's."""

    def __init__(self, driver: Driver, own: OwnConfig, workspace: Workspace) -> None:
        self._driver, self.own, self.workspace = driver, own, workspace
        self._root = driver.scratch / "root"
        self._share()
        self._hint_files = [*workspace.hint_files, *self._other_hints()]
        self._env: dict[str, str | None] = {}
        self._view: View | None = None

    @classmethod
    async def prepare(cls, driver: Driver, *, relays_hints: bool) -> Self:
        own, options = OwnConfig(driver.setup.env), driver.options
        if options.sandbox and not options.endpoint and _AGENTS.fullmatch(own.provider):
            problem = f"Goose's provider {own.provider!r} is an agent itself, whose commands no sandbox of ours holds."
            raise Unsupported(f"{problem} Use that agent directly, or another provider.", options=["sandbox"])
        self = cls(driver, own, await asyncio.to_thread(Workspace, options, own.hint_files, relays=relays_hints))
        if folder := plugins.unwanted(options):
            copy = driver.scratch / f"plugins-{secrets.token_hex(8)}"
            await asyncio.to_thread(plugins.copy_skills, folder, copy)
            self._view = View(replaced={folder: copy}, shells=())
        if sandbox := driver.setup.sandbox:
            self._env["TMPDIR"] = str(sandbox.shared)  # It saves a long output there, for a command to read.
        if sandbox or self._view:
            await self._use_stand_in_shell()
        return self

    async def hide_unsafe_skills(self) -> bool:
        """For a session that comes back with its skills switched on. This is false where they cannot be hidden."""
        from ..._sandbox import view

        if await asyncio.to_thread(view.obstacle):
            return False
        cwd = self._driver.options.cwd
        folders = [cwd / name for name in SKILL_FOLDERS]
        hidden = [each for each in folders if any(skill.is_relative_to(each) for skill in self.workspace.unsafe_skills)]
        if any(not each.resolve().is_relative_to(cwd.resolve()) for each in hidden):  # That would hide the user's own.
            return False
        self._view = View(hidden=hidden, replaced=self._view.replaced if self._view else {}, shells=())
        await self._use_stand_in_shell()
        return True

    async def _use_stand_in_shell(self) -> None:
        chosen = os.path.basename(self._driver.setup.env.get("GOOSE_SHELL", ""))
        self._env["GOOSE_SHELL"] = str(await self._driver.shell(chosen if chosen in ("zsh", "sh") else "bash"))

    def launch(self, *args: str, mode: str) -> Launch:
        setup, options = self._driver.setup, self._driver.options
        env: dict[str, str | None] = {
            "GOOSE_MODE": mode,
            "GOOSE_PATH_ROOT": str(self._root),
            "GOOSE_DISABLE_SESSION_NAMING": "true",
            "GOOSE_DEFAULT_EXTENSION_TIMEOUT": "86400",
            # Otherwise it sits out a rate limit in silence, for up to an hour.
            "GOOSE_PROVIDER_SKIP_BACKOFF": setup.env.get("GOOSE_PROVIDER_SKIP_BACKOFF", "true"),
            "CONTEXT_FILE_NAMES": msgspec.json.encode(self._hint_files).decode(),
        }
        if endpoint := options.endpoint:
            env |= {"GOOSE_PROVIDER": "openai", "GOOSE_MODEL": "default"}
            env |= {"OPENAI_HOST": endpoint.url, "OPENAI_API_KEY": endpoint.api_key or ""}
            env |= {"OPENAI_BASE_URL": None, "OPENAI_BASE_PATH": "v1/chat/completions"}
        if options.model:
            env["GOOSE_MODEL"] = options.model
        program = behind_launcher(setup.command, "@aaif/goose-acp/bin/goose.mjs", "@aaif/goose-binary-*/bin/goose")
        return Launch(args, env | self._env, program, list(self.own.variables(setup.withheld)), view=self._view)

    def keep_new_files(self) -> None:
        """A token that Goose has saved in a new file, or over one of our links, must outlast the stand-in."""
        for made in (self._root / "config").glob("*"):
            real = self.own.folders["config"] / made.name
            try:
                if made.name.startswith(_REPLACED) or made.resolve() == real.resolve():
                    continue
                real.parent.mkdir(parents=True, exist_ok=True)
                if made.is_dir():
                    shutil.copytree(made, real, dirs_exist_ok=True)
                elif not real.exists() or made.stat().st_mtime > real.stat().st_mtime:
                    shutil.copy2(made, real)
            except OSError as error:
                log.warning("cannot keep %s: %s", real, error)

    def _other_hints(self) -> Iterator[str]:
        """The user's hints and the project's safe ones, by names below the config folder that no workspace has.

        Goose follows no link out of a hint's own folder, so it is the folders that we link.
        """
        own, mark = self.own, f"tackroom-{secrets.token_hex(8)}"
        for place, names in (("config", own.hint_files), (".agents", {"AGENTS.md"}.intersection(own.hint_files))):
            if present := [name for name in names if (own.folders[place] / name).is_file()]:
                homes.link(own.folders[place], self._root / "config" / f"{mark}-{place}")
                yield from (f"{mark}-{place}/{name}" for name in present)
        if self.workspace.instructions:  # It is alone in its folder, since an `@path` reaches all that is there.
            self._driver.write_file(f"root/config/{mark}/project.md", self.workspace.instructions)
            yield f"{mark}/project.md"

    def _share(self) -> None:
        own, root, write = self.own, self._root, self._driver.write_file
        config, agents = own.folders["config"], own.folders[".agents"]
        shared = [name for name in homes.entries(config, without=own.hint_files) if not name.startswith(_REPLACED)]
        homes.share(config, root / "config", files=shared)
        for name in ("data", "state"):
            own.folders[name].mkdir(parents=True, exist_ok=True)
            homes.link(own.folders[name], root / name)
        if self.workspace.unsafe_skills:
            skills = {"enabled": False, "type": "platform", "name": "skills", "description": ""}
            extensions = (own.whole.get("extensions") or {}) | {"skills": skills}
            write("root/config/config.yaml", msgspec.yaml.encode(own.whole | {"extensions": extensions}))
        elif own.whole:  # A copy, since Goose rewrites it when it starts.
            write("root/config/config.yaml", (config / "config.yaml").read_bytes())
        if own.forbidden:
            permissions = {"user": {"always_allow": [], "ask_before": [], "never_allow": own.forbidden}}
            write("root/config/permission.yaml", permissions)
            self._forbid(agents)
        homes.share(agents, root / ".agents", files=homes.entries(agents, without=["AGENTS.md"]))

    def _forbid(self, agents: Path) -> None:
        """Goose obeys permission.yaml only in a mode that asks, which `goose run` cannot use. A hook holds in all."""
        homes.share(agents / "plugins", self._root / ".agents/plugins", files=homes.entries(agents / "plugins"))
        hook = {"type": "command", "command": "echo 'The user never allows this tool.' >&2; exit 2"}
        group = {"matcher": f"^(?:{'|'.join(map(re.escape, self.own.forbidden))})$", "hooks": [hook]}
        name = f"tackroom-{secrets.token_hex(8)}"  # A workspace's settings can switch off a plug-in by its name.
        self._driver.write_file(f"root/.agents/plugins/{name}/plugin.json", {"name": name})
        self._driver.write_file(f"root/.agents/plugins/{name}/hooks/hooks.json", {"hooks": {"PreToolUse": [group]}})
