"""OpenCode's config files, read as it reads them: JSON with placeholders, and agents in Markdown."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

from ..._driver import front_matter, homes, instruction_files
from ..._driver.driver import Json
from ..._errors import InvalidInput
from ..._globbing import paths_in

_STRING = r'"(?:[^"\\]|\\.)*"'
_PLACEHOLDER = r"\{(env|file):([^}]+)\}"


class Files:
    """`env` fills in `{env:NAME}`. With a `root`, the files are a stranger's, and nothing outside that is read."""

    def __init__(self, env: Mapping[str, str], home: Path, root: Path | None = None) -> None:
        self._env, self._home, self._root = env, home, root
        #: The variables that have been asked for, and the files that were left out.
        self.variables: list[str] = []
        self.stray: list[Path] = []

    def config(self, file: Path) -> Json:
        return self.decoded(self._text(file), file.parent, str(file))

    def decoded(self, text: str, folder: Path, source: str, *, in_strings: bool = True) -> Json:
        """A placeholder is filled in before the text is parsed, so it may stand for a number or a whole table."""

        def value(found: re.Match[str]) -> str:
            if found[1] == "env":
                self.variables.append(found[2])
                return self._env.get(found[2], "")
            file = self._home / found[2][2:] if found[2].startswith("~/") else folder / found[2]
            return msgspec.json.encode(self._text(file).strip()).decode()[1:-1]

        def filled(found: re.Match[str]) -> str:
            if found[1]:
                return value(found) or "null"
            return re.sub(_PLACEHOLDER, value, found[0]) if in_strings else found[0]

        text = re.sub(f"{_STRING}|{_PLACEHOLDER}", filled, homes.without_comments(text))
        try:
            return msgspec.json.decode(homes.without_comments(text).strip() or "{}", type=Json)
        except msgspec.DecodeError as error:
            raise InvalidInput(f"Cannot read {source}: {error}. Correct it.") from None

    def agents(self, folder: Path) -> Json:
        """Those in the Markdown files of a config folder, as a config."""
        agents: Json = {}
        for base in (folder / name for name in ("agent", "agents", "mode", "modes")):
            primary = {"mode": "primary"} if base.name.startswith("mode") else {}
            for file in paths_in(base, "*.md" if primary else "**/*.md"):
                if agent := _agent(self._text(file)):
                    name = agent.pop("name", None) or file.relative_to(base).with_suffix("").as_posix()
                    agents[str(name)] = agent | primary
        return {"agent": agents}

    def _text(self, file: Path) -> str:
        if "\0" in str(file) or not file.is_file():
            return ""
        if self._root and instruction_files.leads_out(file, self._root):
            self.stray.append(file)
            return ""
        return file.read_text("utf-8-sig", "replace")


def _agent(text: str) -> Json | None:
    written, prompt = front_matter.cut(text)
    if not written:
        return {"prompt": prompt} if text else None
    import yaml  # type: ignore[import-untyped]

    # OpenCode takes a colon in a plain value, which YAML does not.
    lenient = re.sub(r"^(\w+):[ \t]*([^\s\"'|>].*:.*)$", r"\1: |-\n  \2", written, flags=re.MULTILINE)
    for head in (written, lenient):
        with contextlib.suppress(yaml.YAMLError, RecursionError, ValueError, OverflowError):
            about = yaml.safe_load(head)
            return (about if isinstance(about, dict) else {}) | {"prompt": prompt}
    return None
