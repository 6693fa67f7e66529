"""What Copilot takes from a workspace that it does not trust, and how a session keeps that within the repository."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..._driver import front_matter, homes, instruction_files
from ..._driver.driver import Driver, Json, View
from ..._globbing import paths_in
from ..._options import Options
from ..prepare import search_env
from .home import agent_file
from .hooks import may_approve

_INSTRUCTIONS = (
    *("AGENTS.md", "CLAUDE.md", "GEMINI.md", ".claude/CLAUDE.md", ".github/copilot-instructions.md"),
    *(".github/instructions/**/*.instructions.md", ".claude/rules/**/*.md"),
)
_SKILLS = (
    *(f"{folder}/skills/**/SKILL.md" for folder in (".github", ".agents", ".claude")),
    ".claude/commands/**/*.md",
)
_AGENTS = (".github/agents/**/*.md", ".claude/agents/**/*.md")
_AGENT_WORDS = ("name", "description", "tools", "model", "target", "disable-model-invocation", "user-invocable")
_SERVERS = re.compile(r"""mcp[-_]?servers["']?\s*:""", re.IGNORECASE)
#: An escape could spell any key.
_HOOKS_OR_ESCAPE = re.compile(r"""(^|[{,])[ \t]*["']?hooks["']?\s*:|\\(x|u00|U0000|$)""", re.IGNORECASE | re.MULTILINE)
_HOOKS = (".github/hooks/**/*.json", ".github/copilot/settings*.json", ".claude/settings*.json")
SKILL_FOLDERS = (".github/skills", ".agents/skills", ".claude/skills", "~/.copilot/skills")
#: The lists in a repository's settings that only narrow, and the flag that adds to each.
_DENIALS = {"deniedUrls": "--deny-url", "disabledMcpServers": "--disable-mcp-server"}


class Workspace:
    """Over ACP, 1.0.102 ignores `disableAllHooks` and `--no-custom-instructions`, and needs no trust for either."""

    def __init__(self, options: Options) -> None:
        self._cwd, self._options = options.cwd, options
        folders = [] if options.project_config else instruction_files.repository_folders(options.cwd)
        self.hooks = [hooks for each in folders if paths_in(hooks := each / ".github/hooks", "*")]
        self.stray_instructions = _leading_out(options, _INSTRUCTIONS)
        self.stray_skills = _leading_out(options, _SKILLS)
        self._stray_agents = _leading_out(options, _AGENTS)
        # Where two have one name, the nearest counts.
        agents = [file for each in reversed(folders) for file in _agents_in(each) if file not in self._stray_agents]
        # A file of ours with the same name takes the place of one at the top of its folder, but of no other.
        tops = {each / kind.partition("/**")[0] for each in folders for kind in _AGENTS}
        self._agents = [file for file in agents if file.parent in tops]
        # Outside a repository it looks in every folder above. What is in HOME is the user's own.
        above = instruction_files.searched_folders(folders[0].resolve())[1:] if folders else []
        home = homes.user_home(search_env(options)).resolve()
        agents += [file for each in above if each != home for file in _agents_in(each)]
        self._replaced = [file for file in agents if file not in self._agents and _names_code(file)]
        #: All that it must see otherwise than it is.
        self.masked = [*self.hooks, *self.stray_instructions, *self._replaced]

    def warning(self) -> str | None:
        stray = ", ".join(map(str, [*self.stray_instructions, *self.stray_skills, *self._stray_agents]))
        return f"Not loaded, since they lead out of the repository: {stray}." if stray else None

    def view(self, driver: Driver) -> View | None:
        """In a sandbox, commands leave the view by our hook, and the user's own hooks need the real shell."""
        copies = {file: driver.write_file(f"view/{n}.md", _without_code(file)) for n, file in enumerate(self._replaced)}
        hidden, shells = [*self.hooks, *self.stray_instructions], () if self._options.sandbox else ("bash",)
        return View(hidden=hidden, replaced=copies, shells=shells) if self.masked else None

    def stray_agent_names(self) -> list[str]:
        """An agent is called after its file, unless its front matter names it."""
        named = [str(head["name"]) for head, _ in map(_agent, self._stray_agents) if "name" in head]
        return [*map(_stem, self._stray_agents), *named]

    def agents_without_code(self) -> dict[str, str]:
        """By name, a copy of each custom agent with MCP servers, which Copilot starts whether it is trusted or not."""
        copies: dict[str, str] = {}
        for file in self._agents:
            head = _agent(file)[0]
            if not head or not set(head) <= set(_AGENT_WORDS) or _names_code(file):
                copies.setdefault(_stem(file), _without_code(file))
        return copies

    def denials(self) -> list[str]:
        """The repository's deny lists as arguments. By itself, Copilot obeys them only where it trusts the rest."""
        folders = instruction_files.repository_folders(self._cwd)
        files = [
            each / ".github/copilot" / name for each in folders for name in ("settings.json", "settings.local.json")
        ]
        return [
            f"{flag}={value}"
            for settings in map(homes.read_settings, files)
            for key, flag in _DENIALS.items()
            if isinstance(values := settings.get(key), list)
            for value in values
        ]


def refuses(options: Options) -> dict[str, str]:
    workspace, folders = Workspace(options), instruction_files.repository_folders(options.cwd)
    # What a link leads to is what gets hidden, and a stranger must not blank out a program or a setting of the user's.
    private = [file for file in workspace.stray_instructions if file.resolve().suffix.lower() not in (".md", ".txt")]
    private += [each for each in workspace.hooks if instruction_files.leads_out(each, folders[0].resolve())]
    # It drops an import from outside the repository by itself.
    for file in (*private, *_leading_out(options, _INSTRUCTIONS, imports=True)):
        remedy = "remove that, or pass project_config=True"
        return {"project_config": f"it would load {file}, which links to or imports a private file: {remedy}"}
    if workspace.masked:
        from ..._sandbox.view import obstacle

        if why := obstacle():
            problem = f"it would load {workspace.masked[0]}"
            return {"project_config": f"{problem}: pass project_config=True. To hide it: {why}"}
    if options.sandbox and options.project_config:
        for file in (each for folder in folders for pattern in _HOOKS for each in paths_in(folder, pattern)):
            if may_approve(file):
                return {"project_config": f"a hook in {file} could approve what the sandbox forbids"}
    return {}


def loads_skills(options: Options) -> Sequence[str]:
    """Over ACP, 1.0.102 ignores `disabledSkills`, so its tool goes if one leads out. `COPILOT_HOME` hides ~/.agents."""
    available = options.allowed_tools is None or "other" in options.allowed_tools
    return SKILL_FOLDERS if available and not _leading_out(options, _SKILLS) else ()


def _agents_in(folder: Path) -> list[Path]:
    return [file for kind in _AGENTS for name in _matching(folder, kind) if os.path.isfile(file := folder / name)]


def _names_code(file: Path) -> bool:
    """Copilot may read a head that we cannot, or take it to end elsewhere, so this searches and does not parse."""
    text = file.read_text("utf-8-sig", "replace") if os.access(file, os.R_OK) else ""
    head = front_matter.cut(text)[0] or (text if text.lstrip().startswith("---") else "")
    return bool(_SERVERS.search(text) or _HOOKS_OR_ESCAPE.search(head))


def _without_code(file: Path) -> str:
    head, prompt = _agent(file)
    words = {key: head[key] for key in _AGENT_WORDS if key in head}
    return agent_file({"name": _stem(file), "description": _stem(file)} | words, prompt)


def _stem(file: Path) -> str:
    return file.name.removesuffix(".md").removesuffix(".agent")


def _agent(file: Path) -> tuple[Json, str]:
    """Its front matter, which is empty if it cannot be read, and its prompt."""
    import yaml  # type: ignore[import-untyped]

    prompt = ""
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            written, prompt = front_matter.cut(stream.read(instruction_files.LONGEST))
        head = yaml.safe_load(written)
    except (OSError, ValueError, OverflowError, RecursionError, yaml.YAMLError):
        return {}, prompt
    return head if isinstance(head, dict) else {}, prompt


def _matching(folder: Path, pattern: str) -> list[str]:
    return sorted(glob.glob(_any_case(pattern), root_dir=folder, recursive=True, include_hidden=True))


def _leading_out(options: Options, patterns: Sequence[str], *, imports: bool = False) -> list[Path]:
    if options.project_config:
        return []
    return instruction_files.leading_out(
        options.cwd, list(map(_any_case, patterns)), imports=imports, inside_only=imports
    )


def _any_case(pattern: str) -> str:
    """Copilot knows these files whatever the case of their names."""
    folder, slash, name = pattern.rpartition("/")
    return folder + slash + re.sub("[a-zA-Z]", lambda letter: f"[{letter[0].lower()}{letter[0].upper()}]", name)
