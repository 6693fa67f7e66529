"""Migrations, and boards that are not ours to open."""

import contextlib
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from tackroom.board import Board, BoardError, _schema


def test_importing_the_board_without_its_extra_names_the_extra():
    code = "import sys; sys.modules['sqlalchemy'] = None; import tackroom.board"
    last = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "needs the `board` extra" in last and "pip install" in last


def test_the_migrations_build_todays_schema(board):
    scripts = ScriptDirectory(str(Path(_schema.__file__).with_name("_migrations")))
    assert tuple(script.revision for script in scripts.walk_revisions())[::-1] == _schema.REVISIONS
    with board._database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": _schema.VERSION_TABLE})
        assert compare_metadata(context, _schema.metadata) == []


def test_a_board_stored_by_the_first_schema_opens(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript(Path(__file__).with_name("board-0001.sql").read_text())
    with Board(tmp_path / "old.db") as board:
        first, second = board.tasks()
        assert (first.column, first.commit, first.labels, second.blocked_by) == ("review", "abc123", ("core",), (1,))
        assert (board.diff(1), board.comments(1)[0].text, board.read_attachment(1)) == ("+parse", "Mind the BOM", b"\0")
        assert first.created_at.utcoffset().total_seconds() == 0
        board.member("lead").approve(1)
        board.member("lead").move(1, "done")
        assert board.member("builder").claim().id == 2


def test_a_newer_board_is_refused_untouched(board, location):
    board.member("lead").add("task")
    with board._database.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE tackroom_version SET version_num = '9999'")
    board.close()

    def stored():
        if Path(location).exists():
            return Path(location).read_bytes()
        with board._database.engine.connect() as connection:
            return [connection.execute(table.select()).all() for table in _schema.metadata.sorted_tables]

    before = stored()
    with pytest.raises(BoardError, match="newer Tackroom"):
        Board(location)
    assert stored() == before


def test_what_is_not_a_board_says_so(tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    with pytest.raises(BoardError, match=r"notes\.txt: file is not a database"):
        Board(tmp_path / "notes.txt")
    with pytest.raises(BoardError, match="not mysql://"):
        Board("mysql://localhost/board")


def test_an_error_never_shows_the_password(new_postgres_database):
    url = new_postgres_database().replace("tackroom@", "tackroom:hunter2@") + "_missing"
    with pytest.raises(BoardError, match="does not exist") as caught:
        Board(url)
    assert "hunter2" not in str(caught.value)
