"""The files of a workspace that Goose reads by itself: its hints, its skills and its plug-ins."""

import glob
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from ..._driver import instruction_files
from ..._events import Notice
from ..._options import Options

SKILL_FOLDERS = (".agents/skills", ".goose/skills", ".claude/skills")
#: The most folders below `cwd` that are searched for hints. Where there are more, Goose loads none from any of them.
MOST_FOLDERS = 50_000


class Workspace:
    """Goose cannot be kept from one file, only from all the hints of one name, or from all skills."""

    def __init__(self, options: Options, hint_files: Sequence[str]) -> None:
        #: The names of the hints that it may load, and the safe text of the others.
        self.hint_files, self.instructions = list(hint_files), ""
        self.unsafe_skills: list[Path] = []
        self.notice: Notice | None = None
        if options.project_config:
            return
        cwd, nested = options.cwd, _nested(options.cwd, hint_files)
        patterns = [glob.escape(name) for name in (*hint_files, *(nested or ()))]
        hints = list(dict.fromkeys(instruction_files.leading_out(cwd, patterns, imports=True)))
        in_cwd = [f"{glob.escape(str(cwd))}/{folder}/**/SKILL.md" for folder in SKILL_FOLDERS]
        self.unsafe_skills = skills = list(dict.fromkeys(instruction_files.leading_out(cwd, in_cwd)))
        unsafe = [name for name in hint_files if nested is None or any(path.match(name) for path in hints)]
        self.hint_files = [name for name in hint_files if name not in unsafe]
        self.instructions = instruction_files.read(cwd, unsafe)
        lacking = " and ".join([*(f"subfolder's {name}" for name in unsafe), *(["skill"] if skills else [])])
        if named := ", ".join(map(str, [*hints, *skills])):
            self.notice = Notice(f"{named} would lead out of the repository, so Goose loads no {lacking}.", "warning")
        elif lacking:
            self.notice = Notice(f"{cwd} has over {MOST_FOLDERS:,} folders, so Goose loads no {lacking}.", "warning")


def _nested(cwd: Path, names: Sequence[str]) -> list[str] | None:
    """It loads a folder's hints when a tool call names a file there. `None` is for too many folders."""
    found: list[str] = []
    walk = os.walk(cwd)
    for folder, below, files in itertools.islice(walk, MOST_FOLDERS):
        below[:] = [name for name in below if name != ".git"]
        present = {name.casefold() for name in (*files, *below)}
        found += [os.path.join(folder, name) for name in names if name.split("/")[0].casefold() in present]
    return None if next(walk, None) else found


def refuses(options: Options) -> dict[str, str]:
    if any(server.sse for server in options.mcp_servers.values()):
        return {"mcp_servers": "it takes no server over SSE"}
    plugins = options.cwd / ".agents/plugins"
    if options.project_config or options.cwd == Path.home() or not plugins.exists():
        return {}
    return {"project_config": f"it would run the hooks in {plugins}: pass project_config=True"}
