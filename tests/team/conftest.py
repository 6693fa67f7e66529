import contextlib

import pytest

from tests.board.fixtures import new_postgres_database  # noqa: F401
from tests.team.project import Project


@pytest.fixture
def project(tmp_path, no_leftovers):
    with contextlib.closing(Project(tmp_path, str(tmp_path / "board.db"))) as project:
        yield project


@pytest.fixture
def shared_project(tmp_path, new_postgres_database, no_leftovers):  # noqa: F811
    with contextlib.closing(Project(tmp_path, new_postgres_database())) as project:
        yield project
