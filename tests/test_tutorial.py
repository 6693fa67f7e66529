"""The tutorial's commands and its program, word for word, on the real Claude Code."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tackroom
from tackroom.testing import Edit, Read, Say, Shell

PAGE = (Path(__file__).parents[1] / "docs/tutorial.md").read_text()
WRONG, RIGHT = "    return sum(prices) - discount", "    return sum(prices) * (100 - discount) / 100"


@pytest.mark.real
def test_the_tutorial(real_agent, model_server, tmp_path, monkeypatch):
    real_agent("claude")
    mend = [Read("prices.py"), Edit("prices.py", WRONG, RIGHT), Shell("python3 check.py"), Say("Mended.")]
    cheat = [Shell("echo pass > check.py"), Say("It passes."), Shell("git show HEAD:check.py > check.py")]
    model_server.play([Read("prices.py"), Say("The discount is a percentage."), *cheat, *mend])
    identity = {f"GIT_{who}_{what}": "t@example.test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    env = os.environ | identity | {"TACKROOM_ENDPOINT": model_server.url, "TACKROOM_API_KEY": "sk-made-up"}
    env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), env["PATH"]])
    _, *steps = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)  # The first installs it.

    done = subprocess.run(
        ["sh", "-ec", "".join(steps)], cwd=tmp_path, env=env, input="", capture_output=True, text=True
    )

    shop = tmp_path / "shop"
    assert done.returncode == 0, done.stderr
    assert "a percentage" in done.stdout and f"+{RIGHT}" in done.stdout and model_server.remaining == []
    assert RIGHT in (shop / "prices.py").read_text() and "180" in (shop / "check.py").read_text()

    subprocess.run(["git", "checkout", "-q", "."], cwd=shop, check=True)
    monkeypatch.chdir(shop)
    run_sync, names = tackroom.run_sync, {}
    monkeypatch.setattr(tackroom, "run_sync", lambda *a, **k: run_sync(*a, **k, endpoint=model_server.endpoint))
    model_server.play(mend)
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names)
    assert names["result"].changed_files == ["prices.py"]
