"""Fixtures that the board's and the team's tests share."""

import os

import pytest

from tests.board import postgres


@pytest.fixture(scope="session")
def new_postgres_database():
    if not postgres.binaries():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(postgres.MISSING)
    with postgres.server() as create:
        yield create


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def location(request, tmp_path):
    """Where an empty board can be made, on each database."""
    if request.param == "sqlite":
        return str(tmp_path / "board.db")
    return request.getfixturevalue("new_postgres_database")()
