"""A workspace's plug-ins. Goose has no switch for their hooks, so it is shown copies that hold only the skills."""

import os
import shutil
from pathlib import Path

from ..._driver import instruction_files
from ..._globbing import paths_in
from ..._options import Options

FOLDER = ".agents/plugins"


def unwanted(options: Options) -> Path | None:
    """Their folder, where Goose must be kept from it. In HOME they are the user's own."""
    folder = options.cwd / FOLDER
    return None if options.project_config or options.cwd == Path.home() or not folder.exists() else folder


def obstacle(folder: Path) -> str | None:
    """Why that folder cannot be hidden."""
    from ..._sandbox import view

    root = instruction_files.repository_folders(folder.parents[1])[0].resolve()
    if not folder.is_dir() or instruction_files.leads_out(folder, root):  # It may be the user's own that is hidden.
        return "it is no folder of this repository"
    return view.obstacle()


def copy_skills(folder: Path, copy: Path) -> None:
    root = instruction_files.repository_folders(folder.parents[1])[0].resolve()
    copy.mkdir(parents=True)
    for skills in paths_in(folder, "*/skills"):
        walk = () if instruction_files.leads_out(skills, root) else os.walk(skills)
        for file in (Path(parent, name) for parent, _, names in walk for name in names):
            if file.is_file() and not instruction_files.leads_out(file, root):
                (place := copy / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, place)
