"""The files of a workspace that Goose reads by itself: its hints and its skills."""

import glob
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..._capabilities import native
from ..._driver import instruction_files
from ..._driver.spec import Layout
from ..._events import Notice
from ..._options import Options
from . import plugins

SKILL_FOLDERS = (".agents/skills", ".goose/skills", ".claude/skills")
_USERS_SKILLS = ("~/.agents/skills", "~/.config/goose/skills", "~/.claude/skills", "~/.config/agents/skills")
LAYOUT = Layout(
    skills=[*SKILL_FOLDERS, *_USERS_SKILLS],
    code=[f"{plugins.FOLDER}/*/hooks/hooks.json", f"{plugins.FOLDER}/*/.mcp.json"],
)
PROJECT_CONFIG = native("without mount namespaces, a workspace with plug-ins needs `project_config=True`")
#: The most folders below `cwd` that are searched for hints. Where there are more, Goose loads none from any of them.
MOST_FOLDERS = 50_000


class Workspace:
    """Goose cannot be kept from one file, only from all the hints of one name, or from all skills.

    It reads a subfolder's hints, and the files that they name, when a tool call first touches that folder. By then
    the model may have written them, so where it can write but not read everything, we give it them as they were.
    """

    def __init__(self, options: Options, hint_files: Sequence[str], *, relays: bool) -> None:
        """`relays` is whether the transport can give it `hints_near` while a turn runs."""
        self._cwd = cwd = options.cwd
        #: The names of the hints that it may load, and the safe text of the others: down to `cwd`, and by subfolder.
        self.hint_files, self.instructions, self._below = list(hint_files), "", dict[Path, str]()
        self.unsafe_skills = unsafe_skills(options)
        self.notice: Notice | None = None
        if options.project_config and not options.sandbox:
            return
        nested = _nested(cwd, hint_files)
        patterns = [glob.escape(name) for name in (*hint_files, *itertools.chain(*(nested or {}).values()))]
        hints = list(dict.fromkeys(instruction_files.leading_out(cwd, patterns, imports=True)))
        forgeable = options.sandbox or options.permissions not in ("allow", "deny", "read-only")
        ours = [name for name in hint_files if forgeable or nested is None or any(path.match(name) for path in hints)]
        self.hint_files = [name for name in hint_files if name not in ours]
        self.instructions = instruction_files.read(cwd, ours)
        for folder, files in (nested or {}).items() if relays else ():
            self._below[folder] = instruction_files.read(cwd, [f for f in files if any(map(Path(f).match, ours))])
        lacking = " or ".join(ours) if nested is None or not relays else ""
        if named := ", ".join(map(str, [*hints, *self.unsafe_skills])):
            more = f", nor any subfolder's {lacking}" if lacking else ""
            self.notice = Notice(f"Goose is not given what leads out of the repository from {named}{more}.", "warning")
        elif lacking:
            self.notice = Notice(f"{cwd} has over {MOST_FOLDERS:,} folders, so no hints below it load.", "warning")

    def hints_near(self, paths: Iterable[str]) -> Iterator[str]:
        """Those of the subfolders that lead to these paths, each only once."""
        for path in (Path(os.path.normpath(self._cwd / each)) for each in paths):
            yield from filter(None, (self._below.pop(folder, "") for folder in (*reversed(path.parents), path)))


def _nested(cwd: Path, names: Sequence[str]) -> dict[Path, list[str]] | None:
    """The hints in each subfolder. `None` is for too many folders."""
    found: dict[Path, list[str]] = {}
    walk = os.walk(cwd)
    for folder, below, files in itertools.islice(walk, MOST_FOLDERS):
        below[:] = [name for name in below if name != ".git"]
        present = {name.casefold() for name in (*files, *below)}
        hints = [os.path.join(folder, name) for name in names if name.split("/")[0].casefold() in present]
        if hints and folder != str(cwd):
            found[Path(folder)] = hints
    return None if next(walk, None) else found


def unsafe_skills(options: Options) -> list[Path]:
    in_cwd = [f"{glob.escape(str(options.cwd))}/{folder}/**/SKILL.md" for folder in SKILL_FOLDERS]
    return [] if options.project_config else list(dict.fromkeys(instruction_files.leading_out(options.cwd, in_cwd)))


def loads_skills(options: Options) -> Sequence[str]:
    """It looks in `cwd` alone. A folder of that name further up is listed by the session, and `cwd`'s then twice."""
    if unsafe_skills(options):
        return ()
    above = instruction_files.repository_folders(options.cwd)[:-1]
    return [*(name for name in SKILL_FOLDERS if not any((each / name).is_dir() for each in above)), *_USERS_SKILLS]


def refuses(options: Options) -> dict[str, str]:
    if any(server.sse for server in options.mcp_servers.values()):
        return {"mcp_servers": "it takes no server over SSE"}
    if (folder := plugins.unwanted(options)) and (why := plugins.obstacle(folder)):
        return {"project_config": f"it would run the hooks in {folder} unless project_config=True, since {why}"}
    return {}
