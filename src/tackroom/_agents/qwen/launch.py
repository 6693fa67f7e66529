"""How Qwen Code is started: on the user's own login and settings, with the workspace's code off.

Qwen has one switch, trust, for a workspace's settings, its `.env`, its instruction files and every MCP server. But it
judges the first two by the session's folder, and the rest by the process's. So the process starts in an empty folder
that it trusts, and the session in a workspace that it does not.
"""

import contextlib
import hashlib
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..._driver import homes, instruction_files, mentions, shell_switch, variables
from ..._driver.driver import Driver, Json, Launch, Setup
from ..._driver.settings_files import lookup, merged, read_variables, strings, variables_named
from ..._errors import Unsupported
from ..._events import Notice, ToolKind
from ..._globbing import paths_in
from ..._options import LONGEST_TOOL_RESULT, McpServer, Options
from .replies import Replies

TOOLS: dict[str, ToolKind] = {
    **dict.fromkeys(("read_file", "zoom_image"), "read"),
    **dict.fromkeys(("glob", "grep_search", "list_directory"), "search"),
    **dict.fromkeys(("write_file", "edit", "notebook_edit"), "edit"),
    **dict.fromkeys(("run_shell_command", "monitor"), "shell"),
    **dict.fromkeys(("web_fetch", "web_search"), "fetch"),
    **dict.fromkeys(("skill", "read_mcp_resource"), "other"),
}
#: These change the approval mode or the folder, act after the turn has ended, or write without asking, as a
#: subagent in the background does.
NEVER = (
    *("enter_plan_mode", "exit_plan_mode", "enter_worktree", "exit_worktree", "workflow", "exec", "team_create"),
    *("cron_create", "cron_list", "cron_delete", "loop_wakeup", "get_goal", "update_goal", "propose_goal"),
    *("agent", "create_sub_session", "list_agents", "send_message", "task_stop", "save_memory", "image_gen"),
    *("artifact", "record_artifact", "record_source", "report_findings"),
)
#: These run programs on the workspace's files, and not through a shell.
UNCONFINED = (
    *("lsp", "display_image", "omni_recall_media_memory", "omni_understand_video_segments", "omni_transcribe_audio"),
    *(f"omni_{verb}_image" for verb in ("downsample", "convert", "clip", "caption", "ocr")),
    *(f"omni_{verb}_audio" for verb in ("downsample", "extract", "clip", "caption")),
    *("omni_downscale_video", "omni_clip_video", "omni_extract_keyframes"),
)
SKILL_FOLDERS = (".qwen/skills", ".agents/skills")
#: In the session's private folder: where our `Stop` hook leaves the model's last message.
LAST_MESSAGE = "last-message.json"
SETTINGS = ".qwen/settings.json"
_FOLDERS = {"darwin": "/Library/Application Support/QwenCode", "win32": "C:/ProgramData/qwen-code"}
#: For each of its other logins, the variable that chooses it where no setting does, and the start of its variables.
_LOGINS = {
    "anthropic": ("ANTHROPIC_MODEL", ("ANTHROPIC_",)),
    "gemini": ("GEMINI_MODEL", ("GEMINI_",)),
    "vertex-ai": ("GOOGLE_MODEL", ("GOOGLE_", *(name.rstrip("*") for name in variables.GOOGLE_CLOUD))),
}


def own_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("QWEN_HOME") or homes.user_home(env) / ".qwen").expanduser()


def runtime_folder(env: Mapping[str, str]) -> Path:
    """Where it keeps conversations and saved output."""
    return Path(env.get("QWEN_RUNTIME_DIR") or own_folder(env)).expanduser()


def is_saved_output(path: str, env: Mapping[str, str], cwd: Path) -> bool:
    """Both as it is written and where it leads, so that no link of a command's can stand in between."""
    saved = runtime_folder(env) / "tmp" / hashlib.sha256(os.fsencode(os.path.normcase(cwd))).hexdigest()
    written = ".." not in Path(path).parts and any(map(Path(path).is_relative_to, (saved, saved.resolve())))
    return written and "\0" not in path and Path(path).resolve().is_relative_to(saved.resolve())


def _escaping(options: Options, *patterns: str, imports: bool = False) -> list[Path]:
    if options.project_config or options.cwd.resolve() == Path.home().resolve():
        return []
    return instruction_files.leading_out(options.cwd, patterns, imports=imports)


def _untrustworthy(options: Options) -> list[Path]:
    """The files that lead out, and that only a lack of trust keeps it from loading."""
    rules = [file for file in _escaping(options, ".qwen/rules/**/*.md") if not file.is_symlink()]  # It skips those.
    return [*_escaping(options, ".qwen/QWEN.local.md", imports=True), *rules]


def loads_skills(options: Options) -> list[str]:
    """A skill can hold hooks and approve of tools, so Qwen is kept from a workspace's. It looks only in `cwd`."""
    projects = [place for place in SKILL_FOLDERS if options.project_config and (options.cwd / place).is_dir()]
    return [*projects, *(f"~/{place}" for place in SKILL_FOLDERS)]


def is_skill(name: str, setup: Setup) -> bool:
    """Any other name makes its `skill` tool try a slash command, which can run a shell."""
    folders = [own_folder(setup.env) / "skills", homes.user_home(setup.env) / ".agents/skills"]
    folders += [setup.options.cwd / place for place in SKILL_FOLDERS if setup.options.project_config]
    prefixes = dict.fromkeys([*folders, Path(setup.command[-1]).resolve().with_name("bundled")], "")
    prefixes |= {each: f"{each.parent.name}:" for each in own_folder(setup.env).glob("extensions/*/skills")}
    for folder, prefix in prefixes.items():
        for file in filter(Path.is_file, paths_in(folder, "*/SKILL.md")):
            named = re.search(r"""^name:\s*["']?([^\s"']+)""", file.read_text("utf-8", "replace"), re.MULTILINE)
            if named and name == prefix + named[1]:
                return True
    return False


def hidden_paths(options: Options, env: Mapping[str, str]) -> list[str]:
    """Those that the user's and the workspace's rules deny it to read. `//` starts at the root, and `/` at `cwd`."""
    files = own_folder(env) / "settings.json", options.cwd / SETTINGS
    rules = (rule for file in files for rule in strings(homes.read_settings(file), "permissions.deny"))
    reading = re.compile(r"\s*(?:Read|ReadFile|read_file)\((.+)\)\s*")
    paths = (found[1] for found in map(reading.fullmatch, rules) if found)
    return [path if path.startswith("~/") else str(options.cwd / path.removeprefix("/")) for path in paths]


def refuses(options: Options) -> dict[str, str]:
    written = [f"{SETTINGS}*"] if _outdated(options.cwd / SETTINGS) else []
    if files := _escaping(options, ".qwen/output-language.md", *written):
        return {"project_config": f"it always opens {files[0]}, which leads out of the repository: remove that link"}
    if (needing := [name for name in ("tools", "mcp_servers") if getattr(options, name)]) and (
        files := _untrustworthy(options)
    ):
        why = f"it starts MCP servers only if it may also load {files[0]}, which leads out of the repository"
        return dict.fromkeys(needing, f"{why}: remove that link, or pass project_config=True")
    return {}


def _outdated(file: Path) -> bool:
    """Whether Qwen may rewrite these settings as it reads them: to add its `$version`, or to empty what is not JSON."""
    try:
        return file.is_file() and lookup(json.loads(file.read_bytes()), "$version") != 4
    except ValueError:
        return True


@contextlib.contextmanager
def settings_put_back(cwd: Path) -> Iterator[None]:
    """Qwen rewrites a workspace's settings when a session opens, even those that it will not obey."""
    file = cwd / SETTINGS
    if not _outdated(file):
        yield
        return
    content, times, link = file.read_bytes(), file.stat(), file.readlink() if file.is_symlink() else None
    copies = [copy for suffix in (".corrupted", ".orig") if not os.path.lexists(copy := Path(f"{file}{suffix}"))]
    try:
        yield
    finally:
        if link and not file.is_symlink():
            file.unlink()
            file.symlink_to(link)
        if file.is_file() and file.read_bytes() != content:
            file.write_bytes(content)
            file.chmod(times.st_mode)
            os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
        for copy in copies:
            copy.unlink(missing_ok=True)


class Start:
    """One start of Qwen. Our settings go in the system's place, which is above the user's and the workspace's."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._options, self._env = driver, driver.options, driver.setup.env
        self._users = homes.read_settings(own_folder(self._env) / "settings.json")
        self._project = homes.read_settings(self._options.cwd / SETTINGS)
        usual = Path(_FOLDERS.get(sys.platform, "/etc/qwen-code"), "settings.json")
        system = Path(self._env.get("QWEN_CODE_SYSTEM_SETTINGS_PATH") or usual)
        self._administrators = homes.read_settings(system)
        self._defaults = Path(
            self._env.get("QWEN_CODE_SYSTEM_DEFAULTS_PATH") or system.with_name("system-defaults.json")
        )
        obeyed = self._project if self._options.project_config else {}
        layers = self._administrators, obeyed, self._users, homes.read_settings(self._defaults)
        if self._options.sandbox and any(lookup(each, "tools.executionSandbox") for each in layers):
            raise Unsupported(
                "Qwen Code's settings give it a sandbox of its own, which cannot be switched off for one session. "
                "Remove `tools.executionSandbox` from them, or leave out `sandbox`.",
                options=["sandbox"],
            )
        logs = None
        if next((on for each in layers if (on := lookup(each, "model.enableOpenAILogging")) is not None), False):
            chosen = (place for each in layers for place in strings(each, "model.openAILoggingDir"))
            logs = self._options.cwd / Path(next(chosen, "logs/openai")).expanduser()
        # In a sandbox, a command could make a folder of the workspace lead elsewhere.
        guarded = logs and self._options.sandbox and logs.is_relative_to(self._options.cwd)
        self.replies = Replies(driver.scratch / "replies", None if guarded else logs)
        named = (strings(layer, "context.fileName") for layer in layers)
        self._names = next(filter(None, named), ["QWEN.md", "AGENTS.md"])
        self._untrustworthy = _untrustworthy(self._options)
        self._escaping = [*self._untrustworthy, *_escaping(self._options, *self._names, imports=True)]

    def notice(self) -> Notice | None:
        if not self._escaping:
            return None
        more = " It runs without MCP servers and the workspace's rules." if self._untrustworthy else ""
        return Notice(
            f"Qwen Code does not load {self._escaping[0]}, which leads out of the repository.{more}", "warning"
        )

    def launch(self) -> Launch:
        driver, options = self._driver, self._options
        settings = merged(self._administrators, self._settings())
        if options.instructions or self._escaping or self._memories():
            settings["context"] = (settings.get("context") or {}) | {"fileName": self._instruction_files()}
        trust = {str(options.cwd.resolve()): "TRUST_FOLDER" if options.project_config else "DO_NOT_TRUST"}
        env = {
            "QWEN_CODE_SYSTEM_DEFAULTS_PATH": str(self._defaults),
            "QWEN_CODE_SYSTEM_SETTINGS_PATH": str(driver.write_file("settings.json", settings)),
            "QWEN_CODE_NO_RELAUNCH": "true",
            "QWEN_CODE_LEGACY_MCP_BLOCKING": "1",  # Or the first prompt does not wait for the servers' tools.
            "QWEN_CODE_MCP_TOOL_IDLE_TIMEOUT_MS": "3600000",
        }
        folder = None
        if not options.project_config:
            folder = driver.write_file("start/.env", "").parent.resolve()  # That ends its search for one.
            if (instruction_files.repository_folders(options.cwd)[0] / ".git").exists():
                driver.write_file("start/.git", "")  # Its system prompt then has the part about git.
            trust[str(folder)] = "DO_NOT_TRUST" if self._untrustworthy else "TRUST_FOLDER"
            env["QWEN_CODE_MCP_APPROVALS_PATH"] = str(driver.scratch / "approvals.json")  # None for `.mcp.json`.
        env["QWEN_CODE_TRUSTED_FOLDERS_PATH"] = str(driver.write_file("trust.json", trust))
        args = ["--acp", "--approval-mode=default", "--openai-logging", f"--openai-logging-dir={self.replies.folder}"]
        if endpoint := options.endpoint:
            env |= {"OPENAI_BASE_URL": f"{endpoint.url}/v1", "OPENAI_API_KEY": endpoint.api_key or "none"}
            args.append("--auth-type=openai")
        if options.model or endpoint:
            args.append(f"--model={options.model or 'default'}")
        if servers := {name: _server_entry(server) for name, server in options.mcp_servers.items()}:
            args.append(f"--mcp-config={driver.write_file('mcp.json', {'mcpServers': servers})}")
        confining: dict[str, str | None] = {}
        if sandbox := driver.setup.sandbox:
            confining = shell_switch.switched(driver, sandbox, "QWEN_CODE") | {"QWEN_SANDBOX": "false"}
        return Launch(
            args, env | self._past_the_proxy() | self._stand_in() | confining, inherit=self._needed(), cwd=folder
        )

    def _settings(self) -> Json:
        options, project, kinds = self._options, self._project, self._options.allowed_tools
        disabled = [name for name, kind in TOOLS.items() if kinds is not None and kind not in kinds]
        disabled = [name for name in disabled if name != "skill" or "read_file" in disabled]
        disabled += [] if options.on_question else ["ask_user_question"]
        denied = [*NEVER, *strings(project, "permissions.deny"), *strings(project, "tools.exclude")]
        denied += UNCONFINED if options.sandbox else ()
        keep_message = {"type": "command", "command": f"cat > {shlex.quote(str(self._driver.scratch / LAST_MESSAGE))}"}
        ours: Json = {
            "permissions": {"ask": [*TOOLS, "mcp__*"], "deny": denied},  # `ask` beats any standing `allow`.
            "tools": {
                "disabled": [*disabled, *strings(project, "tools.disabled")],
                "todoWrite": {"enabled": kinds is None or "other" in kinds},
            },
            "mcp": {"excluded": [*strings(self._users, "mcp.excluded"), *strings(project, "mcp.excluded")]},
            "hooks": {"Stop": [{"hooks": [keep_message]}]},
            "security": {"folderTrust": {"enabled": True}},
            "model": {"generationConfig": {"maxRetries": 0}},  # The retries of its HTTP library leave no trace.
            "general": {"enableAutoUpdate": False},
            "agents": {"crossSessionMessaging": False},
            # Each of these calls the model after the turn, and the last three write files.
            "ui": {"enableFollowupSuggestions": False},
            "memory": dict.fromkeys(("enableManagedAutoMemory", "enableManagedAutoDream", "enableAutoSkill"), False),
        }
        if options.tools:
            ours["tools"]["toolOutputBatchBudget"] = 4 * LONGEST_TOOL_RESULT
        if not options.project_config:
            ours["skills"] = {"disabledLevels": [*strings(self._users, "skills.disabledLevels"), "project"]}
            ours["memory"]["enableTeamMemory"] = False
            # Down among the user's settings, a server would be hidden by its namesake in `.mcp.json`.
            users, taken = (each.get("mcpServers") or {} for each in (self._users, self._administrators))
            ours["mcpServers"] = {name: server for name, server in users.items() if name not in taken}
        if options.effort:
            ours["model"]["reasoningEffort"] = options.effort
        if options.endpoint:
            ours["modelProviders"] = {}  # A model listed there would keep its own URL.
            ours["model"]["generationConfig"]["modalities"] = {"image": True}  # Else only for the models that it knows.
        return ours

    def _instruction_files(self) -> list[str]:
        """Qwen takes no other file for its system prompt than those that it looks for by name in each folder."""
        texts, names = [self._options.instructions], self._names
        if self._escaping:
            texts.insert(0, instruction_files.read(self._options.cwd, self._names))
            names = [_from_anywhere(own_folder(self._env) / name) for name in names]
        # It would put a comment in the place of what looks like an import from another folder.
        text = re.sub(r"(?<!\S)@(?=[./])", f"@{mentions.JOINER}", "\n\n".join(filter(None, texts)))
        files = [*self._memories(), self._driver.write_file("instructions/instructions.md", text)]
        return [*names, *map(_from_anywhere, files)]

    def _memories(self) -> list[Path]:
        """The lists of what it has remembered. It loads those by itself only where it may also add to them."""
        if lookup(self._users, "memory.enableManagedAutoMemory") is False:
            return []
        root = instruction_files.repository_folders(self._options.cwd)[0]
        project = re.sub("[^a-zA-Z0-9]", "-", os.path.normcase(root))
        folders = (runtime_folder(self._env) / place for place in ("memories", f"projects/{project}/memory"))
        return [file for folder in folders if (file := folder / "MEMORY.md").is_file()]

    def _past_the_proxy(self) -> dict[str, str]:
        """For one that is named in the user's files, where the base driver does not look."""
        own = self._users.get("env")
        known = {name: str(value) for name, value in own.items()} if isinstance(own, dict) else {}
        known |= read_variables(homes.user_home(self._env) / ".env") | read_variables(own_folder(self._env) / ".env")
        known |= self._env
        proxied = self._users.get("proxy") or any(known.get(name) for name in variables.PROXIES)
        return variables.direct_loopback(known) if proxied else {}

    def _stand_in(self) -> dict[str, str]:
        """Keeps the user's settings from being rewritten, unless a token that Qwen renews would be lost with it."""
        real = own_folder(self._env)
        shared = homes.entries(real, without=["settings.json"])
        if not _outdated(real / "settings.json") or any(
            re.search("oauth|token", name) and "usage" not in name for name in shared
        ):
            return {}
        home = self._driver.write_file("home/settings.json", self._users).parent
        homes.share(real, home, files=shared)
        return {"QWEN_HOME": str(home), "QWEN_RUNTIME_DIR": str(runtime_folder(self._env))}

    def _needed(self) -> list[str]:
        """The variables that the user's settings name, and those of the login that they have chosen."""
        withheld, chosen = self._driver.setup.withheld, lookup(self._users, "security.auth.selectedType")
        needed = [*variables_named(self._users), *re.findall(r'"envKey": "(\w+)"', json.dumps(self._users))]
        for login, (chooser, starts) in _LOGINS.items():
            if not self._options.endpoint and (chosen == login or (not chosen and chooser in withheld)):
                needed += [name for name in withheld if name.startswith(starts)]
        return needed


def _from_anywhere(file: Path) -> str:
    """A name that leads to `file` from whichever folder it is joined to."""
    return "../" * 64 + file.relative_to(file.anchor).as_posix()


def _server_entry(server: McpServer) -> Json:
    common = {"alwaysLoadTools": True, "timeout": round((server.timeout or 86_400) * 1000)}
    if server.url:
        return {"url" if server.sse else "httpUrl": server.url, "headers": server.headers, **common}
    return {"command": server.command, "args": server.args, "env": server.env, **common}
