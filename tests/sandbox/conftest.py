import subprocess

import pytest

from tests.sandbox.rig import GIT


@pytest.fixture
def repo(tmp_path):
    for name in ("library", "repo"):
        (folder := tmp_path / name).mkdir()
        (folder / "a.txt").write_text("a\n")
        for words in ("init -q", "add .", "commit -qm Begin"):
            subprocess.run([*GIT, *words.split()], cwd=folder, check=True)
    return folder
