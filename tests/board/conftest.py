import pytest

from tackroom.board import Board
from tests.board.fixtures import location, new_postgres_database  # noqa: F401


@pytest.fixture
def board(location):  # noqa: F811
    with Board(location) as board:
        yield board
