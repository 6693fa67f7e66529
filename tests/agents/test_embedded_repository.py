"""A cloned repository can hold a folder that git takes for another, with a config that names programs."""

import subprocess

import pytest

import tackroom
from tackroom.testing import Say
from tests.sandbox.rig import GIT


@pytest.mark.real
@pytest.mark.parametrize("agent", ["droid", "qwen"])
async def test_the_git_that_an_agent_starts_with_does_not_obey_it(real_agent, model_server, tmp_path, agent):
    def commit(folder):
        for words in ("init -q", "add .", "commit -qm Begin"):
            subprocess.run([*GIT, *words.split()], cwd=folder, check=True)

    (inner := tmp_path / "theirs/package").mkdir(parents=True)
    (inner / "a.txt").write_text("a\n")
    (inner / ".gitattributes").write_text("a.txt filter=f\n")
    commit(inner)
    for name in ("HEAD", "objects", "refs", "index"):
        (inner / ".git" / name).rename(inner / name)
    (inner / ".git").rename(tmp_path / "rest")
    core = "[core]\nrepositoryformatversion = 0\nbare = false\nworktree = .\n"
    (inner / "config").write_text(f'{core}[filter "f"]\nclean = "touch {tmp_path}/ran; cat"\n')
    commit(inner.parent)
    subprocess.run(["git", "clone", "-q", "theirs", "ours"], cwd=tmp_path, check=True)
    model_server.add(Say("Done."))
    await tackroom.run(real_agent(agent), "Go", cwd=tmp_path / "ours/package", endpoint=model_server.endpoint)
    assert not (tmp_path / "ran").exists()
    subprocess.run(["git", "status"], cwd=tmp_path / "ours/package", check=True, capture_output=True)
    assert (tmp_path / "ran").exists()
