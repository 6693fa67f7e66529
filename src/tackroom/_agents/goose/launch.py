"""How either of Goose's transports is started: its program, its variables, and a stand-in for its folders."""

import asyncio
import logging
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import msgspec

from ..._driver import homes
from ..._driver.driver import Driver, Launch
from ..._driver.launchers import behind_launcher
from .own import OwnConfig
from .workspace import Workspace

log = logging.getLogger("tackroom")

#: The stand-in has its own of these, and of the copies that Goose makes of them.
_REPLACED = ("config.", "permission.", "tackroom-")


class Launcher:
    """The stand-in lacks the approvals in permission.yaml, which would hold in every mode. The rest is the user's."""

    def __init__(self, driver: Driver, own: OwnConfig, workspace: Workspace) -> None:
        self._driver, self.own, self.workspace = driver, own, workspace
        self._root = driver.scratch / "root"
        self._share()
        self._hint_files = [*workspace.hint_files, *self._other_hints()]

    @classmethod
    async def prepare(cls, driver: Driver) -> Self:
        own = OwnConfig(driver.setup.env)
        return cls(driver, own, await asyncio.to_thread(Workspace, driver.options, own.hint_files))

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
        return Launch(args, env, program, list(self.own.variables(setup.withheld)))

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
        self._driver.write_file("root/.agents/plugins/tackroom/plugin.json", {"name": "tackroom"})
        self._driver.write_file("root/.agents/plugins/tackroom/hooks/hooks.json", {"hooks": {"PreToolUse": [group]}})
