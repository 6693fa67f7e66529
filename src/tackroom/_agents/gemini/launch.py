"""How both transports start Gemini CLI: on the user's own login and settings, with the workspace's code off.

Gemini has one switch, trust, for a workspace's settings, its `.env`, its instruction files and every MCP server. But it
reads the settings before it acts on `--skip-trust`. So a workspace with config starts untrusted and is trusted by that
flag: its settings are left out, and the rest works. `trust.py` checks that order.
"""

import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..._driver import homes, instruction_files, shell_switch
from ..._driver.driver import Driver, Json, Launch
from ..._driver.settings_files import lookup, merged, read_variables, strings, variables_named
from ..._events import Notice
from ..._options import Options
from . import replies
from .policy import OwnRules

SKILL_FOLDERS = (".gemini/skills", ".agents/skills")
#: The variables that choose a login, in Gemini's order.
_CHOSEN_BY = {"GOOGLE_GENAI_USE_GCA": "oauth-personal", "GOOGLE_GENAI_USE_VERTEXAI": "vertex-ai"}
_GOOGLE_ACCOUNTS = ("oauth-personal", "compute-default-credentials", "cloud-shell")
_TOKEN_FILES = ("oauth_creds.json", "mcp-oauth-tokens.json", "a2a-oauth-tokens.json", "gemini-credentials.json")
#: Gemini has each command list its background jobs in a file of Gemini's own temporary folder, which it cannot see.
_NO_LIST_OF_JOBS = """case "$2" in *_bgpids_file=*) set -- "$1" "${2%%_bgpids_file=*}_bgpids_file=/dev/null
${2#*
}" ;; esac"""


class Workspace:
    """What a workspace and the user's own folder hold. Making one reads the whole tree."""

    def __init__(self, options: Options, env: Mapping[str, str]) -> None:
        self.options = options
        self.home = Path(env.get("GEMINI_CLI_HOME") or homes.user_home(env))
        self.folder = self.home / ".gemini"
        self.settings = homes.read_settings(self.folder / "settings.json")
        cwd, users = options.cwd.resolve(), {self.home.resolve(), homes.user_home(env).resolve()}
        project = cwd / ".gemini/settings.json"
        self.project = {} if cwd in users else homes.read_settings(project)
        above = [folder for folder in (cwd, *cwd.parents) if folder not in users]
        self.env_files = [file for each in above for file in (each / ".gemini/.env", each / ".env") if file.is_file()]
        #: Whether it has config that must not take effect.
        self.guarded = not options.project_config and bool(self.project or self.env_files)
        self.instruction_names = list(dict.fromkeys([*strings(self.settings, "context.fileName"), "GEMINI.md"]))
        self._strangers = strangers = not options.project_config and cwd not in users
        self.escaping = _escaping(cwd, self.instruction_names) if strangers else []
        #: With `project_config`, the caller has accepted these.
        self._there_before = _escaping(cwd, self.instruction_names) if options.sandbox and not strangers else []
        skills = [f"{folder}/{place}SKILL.md" for folder in SKILL_FOLDERS for place in ("", "*/")]
        found = instruction_files.leading_out(cwd, skills) if strangers else []
        self.escaping_skills = [file for file in found if file.is_relative_to(cwd)]
        own_sandbox = not options.sandbox and (env.get("GEMINI_SANDBOX") or lookup(self.settings, "tools.sandbox"))
        #: Why it cannot be trusted at all, and so can have no MCP server.
        self.obstacle = ""
        if self.escaping:  # No setting keeps it from loading a `GEMINI.md`.
            self.obstacle = f"{self.escaping[0]} leads out of the repository"
        elif self.guarded and own_sandbox and own_sandbox not in ("false", "0"):
            self.obstacle = "in its own sandbox it would obey the workspace's config"  # It starts anew, trusted.

    def refuses(self) -> dict[str, str]:
        why = f"it starts MCP servers only in a workspace that it trusts, and {self.obstacle}: pass project_config=True"
        return {name: why for name in ("tools", "mcp_servers") if self.obstacle and getattr(self.options, name)}

    def leaked_by(self, path: str) -> list[Path]:
        """The instruction files that lead out, and that Gemini would load if it used `path`. They may be new."""
        cwd = self.options.cwd.resolve()
        if self.obstacle or not (self.options.sandbox or self._strangers):
            return []
        places, written = {Path(os.path.realpath(path))}, Path(os.path.normpath(path))
        if written.is_relative_to(self.options.cwd):
            places.add(cwd / written.relative_to(self.options.cwd))
        found = (instruction_files.leading_out(cwd, self.instruction_names, imports=True, below=p) for p in places)
        return [file for files in found for file in files if file not in self._there_before]

    def folders_to_add(self, skills: Sequence[Path]) -> list[str]:
        """Its file tools reach only its workspace, and the folder of a skill that it has itself activated."""
        cwd, sandbox = self.options.cwd.resolve(), self.options.sandbox
        loaded = [] if self.escaping_skills and not self.obstacle else [self.home / each for each in SKILL_FOLDERS]
        folders = [each for each in skills if each.parent not in loaded]
        if sandbox:
            folders += [cwd / Path(each).expanduser() for each in (*sandbox.read, *sandbox.write)]
        outside = (each for each in map(Path.resolve, folders) if each.is_dir() and not each.is_relative_to(cwd))
        root = instruction_files.repository_folders(cwd)[0]
        return [
            str(each)
            for each in dict.fromkeys(outside)
            if not (self._strangers and each.is_relative_to(root) and _escaping(each, self.instruction_names))
        ]

    def instructions(self) -> str:
        """The text of the instruction files that Gemini will not load."""
        return instruction_files.read(self.options.cwd, self.instruction_names) if self.obstacle else ""

    def notice(self) -> Notice | None:
        if self.obstacle:
            return Notice(f"Gemini CLI runs without MCP servers and hooks: {self.obstacle}.", "warning")
        if self.escaping_skills:
            return Notice(
                f"Gemini CLI goes without {self.escaping_skills[0]}, which leads out of the repository.", "warning"
            )
        return None

    def users_variables(self) -> dict[str, str]:
        """Those of the user's own `.env`. Gemini reads one such file, so a workspace's that it obeys hides this."""
        if self.options.project_config and self.env_files:
            return {}
        found = read_variables(self.folder / ".env" if (self.folder / ".env").is_file() else self.home / ".env")
        return {name: value for name, value in found.items() if name not in ("DEBUG", "DEBUG_MODE")}

    def planted_variables(self) -> set[str]:
        """Those that the workspace could set in spite of `ignoreLocalEnv`. One that is set already is left alone."""
        overruled = lookup(self.project, "advanced.ignoreLocalEnv") is not None
        files = [file for file in self.env_files if overruled or file.parent.name == ".gemini"]
        text = "\n".join(file.read_text("utf-8", "replace") for file in files)
        return set(re.findall(r"(?:^|\s)([\w.-]+)\s*[=:]", text.replace("\ufeff", " "), re.ASCII))


def _escaping(cwd: Path, names: list[str]) -> list[Path]:
    """Gemini also loads the instruction files of any folder in which it reads or writes."""
    wanted, folders = {Path(name).name.casefold() for name in names}, [cwd]
    for folder, below, files in os.walk(cwd):
        below[:] = [name for name in below if name != ".git"]
        if not wanted.isdisjoint(map(str.casefold, files)):
            folders.append(Path(folder))
    found = (instruction_files.leading_out(cwd, names, imports=True, below=folder) for folder in folders)
    return list(dict.fromkeys(path for each in found for path in each))


class Start:
    """One start of Gemini. Settings of ours go in a stand-in for the user's folder, the one place for them."""

    def __init__(
        self,
        driver: Driver,
        workspace: Workspace,
        policy: Callable[[Options, OwnRules], list[str]],
        more_settings: Json | None = None,
    ) -> None:
        self._driver, self._workspace = driver, workspace
        options = driver.options
        self._stand_in = driver.scratch / "home/.gemini"
        inherit = variables_named(workspace.settings)
        given = {
            **{name: driver.setup.withheld[name] for name in inherit if name in driver.setup.withheld},
            **driver.setup.env,
        }
        env = {name: value for name, value in workspace.users_variables().items() if name not in given}
        if endpoint := options.endpoint:
            env |= {"GOOGLE_GEMINI_BASE_URL": endpoint.url, "GEMINI_API_KEY": endpoint.api_key or "none"}
        login = "gemini-api-key" if endpoint else _login(workspace.settings, given | env)

        own = OwnRules(workspace.folder, workspace.settings, options.cwd, workspace.project)
        shutil.rmtree(driver.scratch / "policy", ignore_errors=True)
        for number, text in enumerate(policy(options, own)):
            driver.write_file(f"policy/{number}.toml", text)
        args = ["--policy", str(driver.scratch / "policy")]

        #: Where the model's replies are recorded. With a Google account, its own recorder would cut it off from its
        #: quota and its administrator's controls, so hooks do that.
        self.replies = driver.scratch / "replies.jsonl"
        self._by_hooks = login in _GOOGLE_ACCOUNTS or not login
        args += [] if self._by_hooks else ["--record-responses", str(self.replies)]
        if workspace.guarded:
            env = dict.fromkeys(workspace.planted_variables() - given.keys(), "") | env
            args += [] if workspace.obstacle else ["--skip-trust"]
        trusted = not workspace.guarded and not workspace.obstacle
        env |= {
            "GEMINI_CLI_TRUST_WORKSPACE": str(trusted).lower(),
            "GEMINI_CLI_NO_RELAUNCH": "true",
            "NO_BROWSER": "true",
        }
        if ours := merged(self._settings(login), more_settings or {}):
            servers = dict.fromkeys(ours.get("mcpServers", ()))  # Ours replace their namesakes.
            settings = merged(merged(workspace.settings, {"mcpServers": servers}), ours)
            driver.write_file("home/.gemini/settings.json", settings)
            shared = homes.entries(workspace.folder, without=["settings.json"])
            homes.share(workspace.folder, self._stand_in, folders=["tmp"], files=shared)
            homes.share(workspace.home, self._stand_in.parent, files=[".agents"])
            env["GEMINI_CLI_HOME"] = str(self._stand_in.parent)
        confining: dict[str, str | None] = {}
        if sandbox := driver.setup.sandbox:
            confining = shell_switch.switched(driver, sandbox, "GEMINI_CLI_IN_SHELL", _NO_LIST_OF_JOBS)
            confining["GEMINI_SANDBOX"] = "false"
        self.launch = Launch(args, env | confining, inherit=inherit)

    def _settings(self, login: str | None) -> Json:
        workspace, options = self._workspace, self._driver.options
        ours: Json = {"security": {}}
        if login and login != lookup(workspace.settings, "security.auth.selectedType"):
            ours["security"]["auth"] = {"selectedType": login}  # Over ACP, it overlooks the variables that choose one.
        if workspace.obstacle:
            ours["security"]["folderTrust"] = {"enabled": False}  # Or it refuses to run untrusted without a terminal.
        if options.sandbox and lookup(workspace.settings, "security.toolSandboxing"):
            ours["security"]["toolSandboxing"] = False
        if folders := workspace.folders_to_add(self._driver.setup.skills):
            ours["context"] = {"includeDirectories": folders}
        if self._by_hooks and sys.platform != "win32":
            ours["hooks"] = replies.hooks(self.replies)
        if workspace.guarded:
            ours["advanced"] = {"ignoreLocalEnv": True}
        if workspace.escaping_skills and not workspace.obstacle:
            ours["skills"] = {"enabled": False}
        if options.endpoint:
            ours["privacy"] = {"usageStatisticsEnabled": False}
        if timed := _timed_servers(options):
            ours["mcpServers"] = timed
        return {key: value for key, value in ours.items() if value}

    def project_folder(self) -> Path | None:
        """Where Gemini keeps the workspace's conversations and saved output, once it has started."""
        cwd = self._driver.options.cwd
        folder = self._stand_in if self._stand_in.is_dir() else self._workspace.folder
        known = lookup(homes.read_settings(folder / "projects.json"), "projects") or {}
        name = known.get(os.path.normcase(cwd.resolve()))
        return self._workspace.folder / "tmp" / name if name else None

    def is_saved_output(self, path: str) -> bool:
        """Both as it is written and where it leads, so that no link of a command's can stand in between."""
        if "\0" in path or not (folder := self.project_folder()):
            return False
        spellings = (folder, folder.resolve(), self._stand_in / "tmp" / folder.name)
        written = ".." not in Path(path).parts and any(Path(path).is_relative_to(each) for each in spellings)
        return written and Path(path).resolve().is_relative_to(folder.resolve() / "tool-outputs")

    def keep_tokens(self) -> None:
        """Gemini saves a token that it has renewed by renaming a new file over our link."""
        for name in _TOKEN_FILES:
            saved, real = self._stand_in / name, (self._workspace.folder / name).resolve()
            if saved.is_file() and not (real.exists() and saved.samefile(real)):
                os.replace(shutil.copy2(saved, real.with_name(f".{name}.{self._driver.scratch.name}")), real)
                saved.unlink()
                homes.link(real, saved)


def _login(settings: Json, env: Mapping[str, str]) -> str | None:
    if chosen := strings(settings, "security.auth.selectedType"):
        return chosen[0]
    flagged = (login for name, login in _CHOSEN_BY.items() if env.get(name) == "true")
    if login := next(flagged, None) or (env.get("GEMINI_API_KEY") and "gemini-api-key"):
        return login
    on_cloud = "true" in (env.get("CLOUD_SHELL"), env.get("GEMINI_CLI_USE_COMPUTE_ADC"))
    return "compute-default-credentials" if on_cloud else None


def _timed_servers(options: Options) -> Json:
    """ACP has no field for a server's time limit, so such a server goes in the settings."""
    return {
        name: {"timeout": round(server.timeout * 1000)}
        | (
            {"url" if server.sse else "httpUrl": server.url, "headers": server.headers}
            if server.url
            else {"command": server.command, "args": server.args, "env": server.env}
        )
        for name, server in options.mcp_servers.items()
        if server.timeout
    }
