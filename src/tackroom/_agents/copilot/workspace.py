"""What Copilot takes from a workspace that it does not trust, and how a session keeps that within the repository."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..._driver import homes, instruction_files
from ..._options import Options

_INSTRUCTIONS = (
    *("AGENTS.md", "CLAUDE.md", "GEMINI.md", ".claude/CLAUDE.md", ".github/copilot-instructions.md"),
    *(".github/instructions/**/*.instructions.md", ".claude/rules/**/*.md"),
)
_SKILLS = (
    *(f"{folder}/skills/**/SKILL.md" for folder in (".github", ".agents", ".claude")),
    ".claude/commands/**/*.md",
)
_AGENTS = (".github/agents/**/*.md", ".claude/agents/**/*.md")
#: The lists in a repository's settings that only narrow, and the flag that adds to each.
_DENIALS = {"deniedUrls": "--deny-url", "disabledMcpServers": "--disable-mcp-server"}


class Workspace:
    """The skills and custom agents that Copilot would load by itself, and that lead out of the repository."""

    def __init__(self, options: Options) -> None:
        self._cwd = options.cwd
        self.stray_skills = _leading_out(options, _SKILLS)
        self.stray_agents = _leading_out(options, _AGENTS)

    def warning(self) -> str | None:
        if not (stray := [*self.stray_skills, *self.stray_agents]):
            return None
        skills = " Copilot cannot leave out one skill, so it has none." if self.stray_skills else ""
        return f"Not loaded, since they lead out of the repository: {', '.join(map(str, stray))}.{skills}"

    def stray_agent_names(self) -> list[str]:
        """An agent is called after its file, unless its front matter names it."""
        import yaml  # type: ignore[import-untyped]

        names = [file.name.removesuffix(".md").removesuffix(".agent") for file in self.stray_agents]
        for file in self.stray_agents:
            try:
                with file.open(encoding="utf-8-sig", errors="replace") as text:
                    head = next(yaml.safe_load_all(text.read(instruction_files.LONGEST)), None)
            except (OSError, yaml.YAMLError):
                continue
            if isinstance(head, dict) and "name" in head:
                names.append(str(head["name"]))
        return names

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
    """Over ACP, 1.0.102 ignores `disableAllHooks` and `--no-custom-instructions`, and needs no trust for either."""
    for hooks in (folder / ".github/hooks" for folder in instruction_files.repository_folders(options.cwd.resolve())):
        if not options.project_config and any(hooks.rglob("*")):
            return {"project_config": f"it would run the hooks in {hooks}: pass project_config=True"}
    # It drops an import from outside the repository by itself.
    for file in (*_leading_out(options, _INSTRUCTIONS), *_leading_out(options, _INSTRUCTIONS, imports=True)):
        remedy = "remove that, or pass project_config=True"
        return {"project_config": f"it would load {file}, which links to or imports a private file: {remedy}"}
    return {}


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
