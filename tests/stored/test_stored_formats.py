"""A sample of each format as it was released. Never change one: add another. The databases' are beside their tests."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs

import tackroom
from tackroom._config import files, trust
from tackroom._team.config import load
from tackroom.board import Board
from tackroom.testing import override

HERE = Path(__file__).parent


def test_a_recording(tmp_path):
    with override({"acp": HERE / "recording-1.jsonl"}):
        result = tackroom.run_sync(tackroom.AcpAgent(["gone"]), "Write a.txt", cwd=tmp_path, permissions="edit")
    assert (result.text, result.denied) == ("Written", [])


def test_a_boards_export(tmp_path):
    command = ["board", "import", HERE / "export-1.json", "--board", tmp_path / "board.db", "--as", "lead"]
    subprocess.run([sys.executable, "-m", "tackroom", *command], check=True, capture_output=True)
    with Board(tmp_path / "board.db") as board:
        first, second = sorted(board.tasks(), key=lambda task: task.title)
        assert (first.column, first.priority, first.labels, second.after) == ("done", "high", ("core",), (first.id,))
        assert (board.comments(first.id)[0].text, board.reviews(first.id)[0].text) == ("Started", "Good")
        assert board.read_attachment(board.attachments(first.id)[0].id) == b"hi\n"


def test_a_config_file_and_the_trust_in_it(tmp_path):
    config = files.read(Path(shutil.copy(HERE / "tackroom-1.toml", tmp_path / "tackroom.toml")))
    assert config.agents["mine"]["command"] == ["my-agent", "--acp"]
    assert not trust.is_trusted(config)
    folder = platformdirs.user_data_path("tackroom", appauthor=False) / "trusted"
    folder.mkdir(parents=True)
    shutil.copy(HERE / "trust-1.json", folder / f"{hashlib.sha256(os.fsencode(tmp_path.resolve())).hexdigest()}.json")
    assert trust.is_trusted(config)


def test_a_team_file():
    team = load(HERE / "team-1.toml")
    assert (team.checks, len(team.members)) == (["pytest -q"], 2)
