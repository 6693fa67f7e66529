"""Many processes on one board."""

import subprocess
import sys
import time

import pytest

from tackroom.board import Board

pytestmark = pytest.mark.slow

CLAIMER = """
import sys
from tackroom.board import Board
with Board(sys.argv[1]) as board:
    print("ready", flush=True)
    input()
    print(*(task.id for task in iter(board.member(sys.argv[2]).claim, None)))
"""


def test_eight_processes_claim_400_tasks_once_each_and_a_follower_misses_no_event(location):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # They also race to make the board.
    claimers = [subprocess.Popen([sys.executable, "-c", CLAIMER, location, f"m{n}"], **pipes) for n in range(8)]
    try:
        for claimer in claimers:
            assert claimer.stdout.readline() == "ready\n", claimer.stderr.read()
        with Board(location) as board:
            with board.atomic():
                ids = [board.member("lead").add(f"task {number}").id for number in range(400)]
            seen = board.events()
            for claimer in claimers:
                print(file=claimer.stdin, flush=True)
            while any(claimer.poll() is None for claimer in claimers):
                seen += board.events(after=seen[-1].id)
                time.sleep(0.01)
            seen += board.events(after=seen[-1].id)
            owners = {task.id: task.owner for task in board.tasks()}
        results = [claimer.communicate() for claimer in claimers]
    finally:
        for claimer in claimers:
            claimer.kill()
    assert [errors for _, errors in results] == [""] * 8
    claims = [(int(task_id), f"m{n}") for n, (output, _) in enumerate(results) for task_id in output.split()]
    assert sorted(claims) == [(task_id, owners[task_id]) for task_id in ids]
    assert [event.id for event in seen] == list(range(1, 801))
