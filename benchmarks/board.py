"""Whether claiming a task and showing the board cost more on a board ten times the size."""

import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import sqlalchemy as sa
from rich.console import Console

from tackroom._cli._board_view import Kanban
from tackroom.board import Board
from tackroom.board import _schema as schema
from tests.board import postgres

from .comparing import column, interleave, ratio, show


@contextlib.contextmanager
def databases():
    """For each database, a function that gives the location of an empty board."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        makers = {"SQLite": lambda: str(Path(tempfile.mkdtemp(dir=folder), "board.db"))}
        if postgres.binaries():
            makers["PostgreSQL"] = stack.enter_context(postgres.server())
        else:
            print(f"Skipped: {postgres.MISSING}")
        yield makers


def fill(board, size):
    """Rows go in directly, for speed. The ready tasks come last and matter least, behind many that are not ready."""
    kinds = [("done", 0, ""), ("todo", 1, ""), ("todo", 0, "someone else"), ("backlog", 0, ""), ("todo", 0, "")]
    with board._database.write() as writer:
        rows = []
        for number in range(size):
            lane, blockers, owner = kind = kinds[number * len(kinds) // size]
            row = {"key": str(number), "title": f"Task {number}", "description": "Words. " * 40, "position": number}
            row |= {"lane": lane, "blockers": blockers, "owner": owner, "priority": 3 if kind is kinds[-1] else 0}
            rows.append(row | {"attempt": 0, "created_by": "lead", "created_at": writer.now, "updated_at": writer.now})
        writer.execute(schema.tasks.insert(), rows)
        blocked = [{"task_id": id, "after_id": id + size // 5} for id, row in enumerate(rows, 1) if row["blockers"]]
        writer.execute(schema.dependencies.insert(), blocked)
        writer.execute(schema.labels.insert(), [{"task_id": id, "label": "label"} for id in range(1, size + 1)])
        count = sa.select(sa.func.count()).where(schema.tasks.c.lane == schema.lanes.c.name).scalar_subquery()
        writer.execute(schema.lanes.update().values(size=count))
        if not board._database.is_sqlite:  # as the server would have done by itself, on a board that grew over time
            writer.execute(sa.text("ANALYZE"))


def measure(board, calls=20):
    def claim():
        assert board.member("builder").claim()

    def show_board():
        console = Console(width=120)
        with console.capture():
            console.print(Kanban(board.kanban(20), len(board.requests())))

    def milliseconds(action):
        began = time.perf_counter()
        action()
        return (time.perf_counter() - began) * 1000

    actions = {"Claiming a task": claim, "Reading the board": board.kanban, "Showing the board": show_board}
    return {name: statistics.median(milliseconds(action) for _ in range(calls)) for name, action in actions.items()}


def main(small=10_000, repeats=5):
    with databases() as makers:
        for database, new_location in makers.items():
            with Board(new_location()) as one, Board(new_location()) as other:
                boards = {f"{small:,} tasks": (one, small), f"{small * 10:,} tasks": (other, small * 10)}
                for board, size in boards.values():
                    fill(board, size)
                    measure(board)  # so that the columns that claims fill are as long as a view shows
                results = interleave({name: lambda b=board: measure(b) for name, (board, _) in boards.items()}, repeats)
            for action in results[next(iter(boards))][0]:
                show(f"{action} on {database}, ms", figures := column(results, action))
                ratio(figures, *reversed(boards), at_most=2)


if __name__ == "__main__":
    main()
