"""Finding files in a folder that others change meanwhile, as a build or another session's sandbox does."""

import os
from pathlib import Path


def paths_in(folder: Path, pattern: str) -> list[Path]:
    """As `Path.glob`, sorted. On Python 3.11 that raises if a folder is removed while it looks."""
    import glob

    above, deep, below = f"/{pattern}/".partition("/**/")
    if not deep:
        return sorted(folder / name for name in glob.glob(pattern, root_dir=folder, include_hidden=True))
    tops = paths_in(folder, above[1:]) if above else [folder]
    inner = (Path(parent) for top in tops for parent, _, _ in os.walk(top))  # Unlike `glob`, it follows no link.
    return sorted({path for each in inner for path in (paths_in(each, below[:-1]) if below.strip("/") else [each])})
