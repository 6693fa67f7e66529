"""The skills and slash commands of a workspace and of its user, whichever agent's folder they are in."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from .._agents import registry
from .._agents.prepare import search_env
from .._driver import front_matter
from .._driver.homes import user_home
from .._driver.instruction_files import leads_out, repository_folders
from .._driver.spec import AgentSpec, Layout
from .._errors import InvalidInput, suggestion
from .._globbing import paths_in
from .._options import Command, Options

#: Every agent gets the skills in these.
SHARED = Layout(skills=[".agents/skills", "~/.agents/skills"])
LARGEST = 2**20
#: How many folders below a folder of skills one may lie.
DEEPEST = 4
#: How many skills the model is told of, and in how many characters each.
MOST_SKILLS, LONGEST_DESCRIPTION = 200, 1024
_PLACEHOLDER = r"\$ARGUMENTS\[(\d{1,9})\]|\$(\d)(?![\d.,]\d)|\$ARGUMENTS\b|\$@|\{\{\s*args\s*\}\}"
_ANY_PLACEHOLDER = (
    _PLACEHOLDER + r"|\$\{(?P<which>[1-9]|@):-(?P<default>[^}]*)\}|\$\{@:(?P<start>\d{1,3})(?::(?P<count>\d{1,3}))?\}"
)
_SNIPPET = r"(?m)!`[^`\n]+`|!\{[^}]+\}|^```!"


class Entry(Struct, frozen=True):
    """A skill or a command. `place` is the folder that it was found in, as its `Layout` writes that."""

    name: str
    file: Path
    place: str
    is_skill: bool
    first_argument: int = 1

    def read(self) -> tuple[dict[str, str], str]:
        """What it says of itself, and its text."""
        try:
            with self.file.open("rb") as file:
                data = file.read(LARGEST + 1)
            text = data.decode("utf-8-sig").replace("\r\n", "\n")
        except (OSError, UnicodeError) as error:
            raise InvalidInput(f"Cannot read {self.file} as UTF-8 text: {error}.") from None
        if len(data) > LARGEST:
            raise InvalidInput(f"{self.file} is over the limit of 1 MiB for a command or a skill.")
        return _from_toml(self.file, text) if self.file.suffix.lower() == ".toml" else _from_markdown(text)


def _from_toml(file: Path, text: str) -> tuple[dict[str, str], str]:
    import tomllib

    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInput(f"{file} is not TOML: {error}.") from None
    if not isinstance(document.get("prompt"), str):
        raise InvalidInput(f"{file} is no command: it has no `prompt`.")
    return _texts(document), document["prompt"].strip()


def _from_markdown(text: str) -> tuple[dict[str, str], str]:
    about, rest = front_matter.split(text)
    return _texts(about), rest


def _texts(about: object) -> dict[str, str]:
    pairs = about.items() if isinstance(about, dict) else ()
    return {key: _plain(value) for key, value in pairs if isinstance(value, str)}


def _plain(text: str) -> str:
    """An escape can write what no argument of a program takes: a NUL, or an emoji in two halves, as JSON has it."""
    return text.replace("\0", "").encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _entries(layouts: Sequence[Layout], options: Options, *, commands: bool) -> Iterator[Entry]:
    """The caller's first, then the workspace's from the nearest folder up, and then the user's."""
    for given in options.skills:
        for file in [given / "SKILL.md"] if (given / "SKILL.md").is_file() else sorted(given.glob("*/SKILL.md")):
            yield Entry(file.parent.name, file, "", True)
    folders = repository_folders(options.cwd)
    root, env = folders[0].resolve(), search_env(options)
    for base in (*reversed(folders), None):
        for layout in layouts:
            for place in (*layout.skills, *(layout.commands if commands else ())):
                if place.startswith("~/") == (base is None):
                    found = _in_folder(base / place if base else _users_folder(place, layout, env), place, layout)
                    # A stranger's link must not bring one of the user's own files into the prompt.
                    yield from (
                        e for e in found if not (base and not options.project_config and leads_out(e.file, root))
                    )


def _users_folder(place: str, layout: Layout, env: Mapping[str, str]) -> Path:
    for variable, usual in layout.moved_by.items():
        if place.startswith(f"{usual}/") and (moved := env.get(variable)):
            return Path(os.path.abspath(os.path.expanduser(moved)), place.removeprefix(f"{usual}/"))
    return user_home(env) / place.removeprefix("~/")


def _in_folder(folder: Path, place: str, layout: Layout) -> Iterator[Entry]:
    if place in layout.skills:
        for file in _skill_files(folder, DEEPEST):
            yield Entry(file.parent.name, file, place, True, layout.first_argument)
        return
    for file in paths_in(folder, "**/*"):
        if file.suffix.lower() in (".md", ".toml") and file.is_file():
            name = ":".join(file.relative_to(folder).with_suffix("").parts).removesuffix(".prompt")
            yield Entry(name, file, place, False, layout.first_argument)


def _skill_files(folder: Path, depth: int) -> Iterator[Path]:
    """Skills may be grouped in folders. A group that is a link is not searched, since it could lead anywhere."""
    for inner in paths_in(folder, "*/"):
        if (inner / "SKILL.md").is_file():
            yield inner / "SKILL.md"
        elif depth > 1 and not inner.is_symlink() and not inner.name.startswith((".", "node_modules")):
            yield from _skill_files(inner, depth - 1)


def _first_of_each(entries: Iterator[Entry]) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for entry in entries:
        found.setdefault(entry.name.casefold(), entry)
    return found


def skills(spec: AgentSpec, options: Options) -> list[Entry]:
    """Those that this agent's model may use."""
    return list(_first_of_each(_entries([spec.layout, SHARED], options, commands=False)).values())


def commands(spec: AgentSpec, options: Options) -> dict[str, Entry]:
    """All that a `Command` can name. Where two agents have one of a name, this agent's counts."""
    layouts = [spec.layout, SHARED, *(_less_its_own(each.layout) for each in registry.drivable())]
    return _first_of_each(_entries(layouts, options, commands=True))


def _less_its_own(layout: Layout) -> Layout:
    """A hidden folder inside one of skills has those that the agent came with, which are for its own tools."""
    return replace(layout, skills=[each for each in layout.skills if each.rpartition("/.")[0] not in layout.skills])


def _description(about: Mapping[str, str], text: str) -> str:
    return " ".join((about.get("description") or _plain(text.partition("\n\n")[0])).split())[:LONGEST_DESCRIPTION]


def described(entries: Iterable[Entry]) -> dict[str, str]:
    """What each says that it is for, by name. One that cannot be read says why."""
    found = {}
    for entry in sorted(entries, key=lambda entry: entry.name):
        try:
            found[entry.name] = _description(*entry.read())
        except InvalidInput as error:
            found[entry.name] = str(error)
    return found


def listing(entries: Sequence[Entry]) -> str:
    """For the instructions of an agent that does not load these itself. One that cannot be read is left out."""
    lines = []
    for entry in entries[:MOST_SKILLS]:
        try:
            about, text = entry.read()
        except InvalidInput:
            continue
        if about.get("disable-model-invocation", "").lower() != "true":
            lines.append(f"- {entry.name} ({entry.file}): {_description(about, text)}")
    heading = "You have these skills. When one fits, read its file and follow it. Its paths start at its folder."
    return "\n".join([heading, *lines]) if lines else ""


def expand(command: Command, spec: AgentSpec, options: Options) -> str:
    """The text for the prompt."""
    if not isinstance(command.name, str) or not isinstance(command.arguments, str):
        raise InvalidInput('A Command\'s name and arguments are text, as in Command("fix-issue", "12").')
    known, name = commands(spec, options), command.name.strip().removeprefix("/").replace("/", ":").casefold()
    by_last_part = [entry for key, entry in known.items() if key.rpartition(":")[2] == name]
    if not (entry := known.get(name) or (by_last_part[0] if len(by_last_part) == 1 else None)):
        others = suggestion(name, known) if known else "This workspace has none, and nor have you."
        raise InvalidInput(f"There is no command or skill called {command.name!r}. {others}")
    import shlex

    template, given = entry.read()[1], command.arguments.strip()
    try:
        words = shlex.split(given)
    except ValueError:  # An apostrophe.
        words = given.split()

    def argument(found: re.Match[str]) -> str:
        if found[1] is None and found[2] is None:
            return given
        at = int(found[1]) if found[1] else int(found[2]) - entry.first_argument
        return words[at] if 0 <= at < len(words) else found[0] if found[2] and not given else ""

    def braced(found: re.Match[str]) -> str:
        if found["start"]:
            return " ".join(words[max(int(found["start"]) - 1, 0) :][: int(found["count"] or len(words))])
        return (given if found["which"] == "@" else " ".join(words[int(found["which"]) - 1 :][:1])) or found["default"]

    # In a skill these forms are the shell's own, in its examples.
    forms = _PLACEHOLDER if entry.is_skill else _ANY_PLACEHOLDER
    text, used = re.subn(forms, lambda found: (braced if found[0].startswith("${") else argument)(found), template)
    parts = [f"Follow the skill {entry.name}, whose files are in {entry.file.parent}." if entry.is_skill else "", text]
    parts.append(given if not used else "")
    if re.search(_SNIPPET, template):
        parts.append("The commands that are marked with ! above have not been run. Run them yourself if you may.")
    return "\n\n".join(filter(None, parts))


def code_left_off(spec: AgentSpec, options: Options) -> list[str]:
    """The workspace's files whose hooks, servers and allow rules the agent would obey if it were run by hand.

    An empty folder has none, and may be a placeholder of another session's sandbox.
    """
    if options.project_config is not None:
        return []
    home = user_home(search_env(options))
    folders = [folder for folder in repository_folders(options.cwd) if folder != home]
    found = (path for folder in folders for pattern in spec.layout.code for path in paths_in(folder, pattern))
    return [os.path.relpath(path, options.cwd) for path in found if path.is_file() or paths_in(path, "*")]
