"""The workspace's words that Claude Code would load. It reads none of them once the project's settings are off."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from ..._driver import front_matter, instruction_files
from ..._driver.driver import Json
from ..._globbing import paths_in
from .config import EFFORTS, UserConfig, project_exclusions

_OWN = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_SHARED = ("AGENTS.md", ".claude/AGENTS.md")
_LISTED = "You have these commands and skills. When one fits, read its file and follow it."
_LONGEST_DESCRIPTION = 1024
#: An item of a list that is written on one line, such as `Read, Bash(git *)` or `src/*.{ts,tsx}, lib/**`.
_ITEM = re.compile(r"(?:\([^)]*\)|\{[^}]*\}|[^,])+")
_CHOICE = re.compile(r"\{([^{}]*)\}")


class Workspace:
    """Finds instructions, rules, commands and subagents as Claude Code does, and leaves out what leads out.

    The session lists the skills in and above `cwd`. Those below it are listed here, once a file beside them is read.
    """

    def __init__(self, cwd: Path, user: UserConfig) -> None:
        #: The commands and skills that the model has been told of, which it may read under any policy.
        self.listed: set[str] = set()
        self._cwd, self._user = cwd, user
        self._folders = [*reversed(cwd.parents), cwd]
        self._repository = instruction_files.repository_folders(cwd)
        self._root = self._repository[0].resolve()
        self._excluded = [*user.excluded, *project_exclusions(cwd)]
        has_own = any(self._existing(folder, _OWN) for folder in self._folders)
        self._names = _OWN if has_own and not user.wants_agents_md else (*_OWN, *_SHARED)
        #: The rules that wait until a file is read: the folder that each is for, and its patterns.
        self._conditional: dict[Path, tuple[Path, list[str]]] = {}
        #: The folders below `cwd`, and the rules, that each agent has been told of. The main agent is `None`.
        self._told: set[tuple[str | None, Path]] = set()
        self._skipped: list[Path] = []

    def at_start(self) -> str:
        above = [self._read(folder, [folder]) for folder in self._folders if folder not in self._repository]
        commands = [file for folder in self._repository for file in self._markdown(folder, "commands", self._root)]
        return _joined(*above, self._read(self._cwd, self._repository), self._listing(commands))

    def on_reading(self, path: str, reader: str | None) -> str:
        """What lies between `cwd` and a file, and the rules for it, the first time that this agent comes to them."""
        file = Path(os.path.normpath(path))
        folders = self._untold([folder for folder in reversed(file.parents) if self._cwd in folder.parents], reader)
        nested = self._read(self._cwd, folders) if folders else ""
        rules = self._untold([rule for rule, scope in self._conditional.items() if _covers(*scope, file)], reader)
        skills = [each for folder in folders for each in paths_in(folder, ".claude/skills/*/SKILL.md")]
        return _joined(nested, instruction_files.read(self._cwd, [*map(str, rules)]), self._listing(skills))

    def subagents(self) -> dict[str, Json]:
        """Without their hooks, MCP servers, permission mode, memory and worktree. The nearest of a name counts."""
        found = {}
        for file in (each for folder in self._repository for each in self._markdown(folder, "agents", self._root)):
            about, prompt = self._parse(file, self._root)
            texts = {key: value for key, value in about.items() if isinstance(value, str) and value}
            if not (prompt and "name" in texts and "description" in texts):
                continue
            described: Json = {key: texts[key] for key in ("description", "model") if key in texts}
            described |= {key: _items(about[key]) for key in ("tools", "disallowedTools") if about.get(key)}
            if texts.get("effort") in EFFORTS:
                described["effort"] = texts["effort"]
            if re.fullmatch(r"[1-9][0-9]{0,8}", texts.get("maxTurns", "")):
                described["maxTurns"] = int(texts["maxTurns"])
            found[texts["name"]] = described | {"prompt": _joined(prompt, *self._skills(_items(about.get("skills"))))}
        return found

    def forget(self) -> None:
        """The conversation has been summarised, so the model no longer has what `on_reading` gave."""
        self._told.clear()

    def warning(self) -> str | None:
        """Names the files that were left out since the last call."""
        names, self._skipped = ", ".join(map(str, dict.fromkeys(self._skipped))), []
        return f"What leads out of the repository was not loaded: {names}." if names else None

    def _untold(self, places: list[Path], reader: str | None) -> list[Path]:
        fresh = [place for place in places if (reader, place) not in self._told]
        self._told.update((reader, place) for place in fresh)
        return fresh

    def _read(self, within: Path, folders: list[Path]) -> str:
        import glob

        root = instruction_files.repository_folders(within)[0].resolve()
        files = [str(file) for folder in folders for file in self._files(folder, root)]
        self._skipped += instruction_files.leading_out(root, [glob.escape(file) for file in files], imports=True)
        return instruction_files.read(within, files)

    def _files(self, folder: Path, root: Path) -> Iterator[Path]:
        own = self._existing(folder, self._names)
        for file in (*own, *self._markdown(folder, "rules", root)):
            if any(fnmatch(file.as_posix(), each) for each in self._excluded):
                continue
            patterns = [] if file in own or root != self._root else _items(self._parse(file, root)[0].get("paths"))
            if set(patterns) - {"**"}:
                self._conditional[file] = folder, patterns
            else:
                yield file

    def _listing(self, files: list[Path]) -> str:
        lines = []
        for file in files:
            about, text = self._parse(file, self._root)
            if text and str(about.get("disable-model-invocation")).lower() != "true":
                description = " ".join(str(about.get("description") or text.partition("\n")[0]).split())
                name = file.parent.name if file.name == "SKILL.md" else file.stem
                lines.append(f"- {name} ({file}): {description[:_LONGEST_DESCRIPTION]}")
                self.listed.add(str(file.resolve()))
        return "\n".join([_LISTED, *lines]) if lines else ""

    def _skills(self, names: list[str]) -> Iterator[str]:
        """The text of the skills that a subagent starts with."""
        own = [(folder / ".claude", self._root) for folder in reversed(self._repository)]
        for name in (name for name in names if re.fullmatch(r"[\w-]+", name)):
            for folder, root in (*own, (self._user.folder, None)):
                if text := self._parse(file := folder / "skills" / name / "SKILL.md", root)[1]:
                    yield f"The skill {name}, whose files are in {file.parent}:\n\n{text}"
                    break

    def _parse(self, file: Path, root: Path | None) -> tuple[dict[str, Any], str]:
        if not os.path.isfile(file):
            return {}, ""
        if root and instruction_files.leads_out(file, root):
            self._skipped.append(file)
            return {}, ""
        try:
            with file.open(encoding="utf-8-sig", errors="replace") as opened:
                return front_matter.split(opened.read(instruction_files.LONGEST))
        except OSError:
            return {}, ""

    def _existing(self, folder: Path, names: tuple[str, ...]) -> list[Path]:
        """Claude Code loads those in the user's own folder itself."""
        files = (folder / name for name in names)
        return [file for file in files if file.parent != self._user.folder and os.path.isfile(file)]

    def _markdown(self, base: Path, kind: str, root: Path) -> Iterator[Path]:
        """The files in this folder of a `.claude`, at any depth."""
        if base / ".claude" == self._user.folder:
            return
        seen = set[str]()
        for folder, folders, files in os.walk(base / ".claude" / kind, followlinks=True):
            folders.sort()
            if instruction_files.leads_out(Path(folder), root):
                self._skipped.append(Path(folder))
                folders.clear()
            elif (real := os.path.realpath(folder)) in seen:
                folders.clear()
            else:
                seen.add(real)
                yield from (Path(folder, name) for name in sorted(files) if name.endswith(".md"))


def _joined(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _items(value: object) -> list[str]:
    given = value if isinstance(value, list) else [value]
    items = (item.strip(" \"'[]") for each in given if isinstance(each, str) for item in _ITEM.findall(each))
    return list(filter(None, items))


def _covers(folder: Path, patterns: list[str], file: Path) -> bool:
    """As in `.gitignore`, and with `{a,b}`. A `*` here also crosses folders, which at worst gives a rule early."""
    if not file.is_relative_to(folder):
        return False
    name = "/" + file.relative_to(folder).as_posix()
    for pattern in (each.removeprefix(".") if each.startswith("./") else each for each in _spelt_out(patterns)):
        start = "/" if "/" in pattern.rstrip("/") else "*/"
        if any(fnmatch(name, start + pattern.strip("/").replace("**/", "*") + end) for end in ("", "/*")):
            return True
    return False


def _spelt_out(patterns: list[str]) -> list[str]:
    """The fourth choice of a pattern, and any after it, match everything."""
    for _ in range(3):
        parts = [_CHOICE.split(pattern, maxsplit=1) for pattern in patterns[:1000]]
        patterns = [p[0] + each + p[2] if p[1:] else p[0] for p in parts for each in (p[1:] or [""])[0].split(",")]
    return [_CHOICE.sub("*", pattern) for pattern in patterns]
