import os
import signal
import subprocess
import sys
import threading

import pytest

import tackroom
from tackroom import PermissionRequest, TextDelta
from tackroom.testing import Fail, FakeAgent, Hold, Say, Stall, Write

pytestmark = pytest.mark.usefixtures("no_leftovers")


def use_every_form():
    fake = FakeAgent(lambda request: Say(request.prompt))
    assert tackroom.run_sync(fake, "one").text == "one"
    with tackroom.stream_sync(fake, "two words") as turn:
        assert [event.text for event in turn if isinstance(event, TextDelta)] == ["two ", "words"]
    assert turn.result.text == "two words"
    with tackroom.session_sync(fake) as session:
        session.set_model(session.models()[1])
        result = session.run("three")
        assert (result.text, result.model, result.session_id) == ("three", "fake-large", session.id)
    assert not [thread for thread in threading.enumerate() if thread.name == "tackroom"]


def test_the_sync_forms():
    use_every_form()


async def test_the_sync_forms_inside_a_running_loop():
    use_every_form()


def test_an_error_comes_through_with_its_type():
    with pytest.raises(tackroom.ModelError), tackroom.stream_sync(FakeAgent([Fail(500)]), "go") as turn:
        list(turn)
    with pytest.raises(tackroom.NotInstalled), tackroom.session_sync("codex"):
        pass


def test_a_request_is_answered_without_an_event_loop(tmp_path):
    fake = FakeAgent([Write("a.txt", "x"), Say("Done")])
    with tackroom.stream_sync(fake, "go", cwd=tmp_path, permissions="ask") as turn:
        for event in turn:
            if isinstance(event, PermissionRequest):
                event.allow()
    assert (tmp_path / "a.txt").exists()


def test_prompting_again_cancels_a_turn_whose_loop_was_left():
    with tackroom.session_sync(FakeAgent([Say("Old", more=True), Stall(), Say("New")])) as session:  # noqa: SIM117
        with session.stream("one") as turn:
            next(iter(turn))
            assert session.run("two").text == "New"
    assert turn.result.stop_reason == "cancelled"


def test_a_session_outside_its_block_says_so():
    with tackroom.session_sync(FakeAgent([Say("One")])) as session, session.stream("one") as turn:
        list(turn)
    turn.cancel()
    with pytest.raises(tackroom.InvalidInput, match="closed"):
        session.run("two")
    with pytest.raises(tackroom.InvalidInput, match="`with`"):
        tackroom.session_sync(FakeAgent()).run("go")


def test_ctrl_c_ends_the_agent(isolated):
    fake = FakeAgent([Stall()])
    threading.Thread(target=lambda: fake.holding.wait(30) and os.kill(os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        tackroom.run_sync(fake, "go")
    assert not isolated.leftovers(patience=0)


def test_a_thread_waits_for_the_turn_that_another_is_reading():
    fake, results = FakeAgent([Say("One ", more=True), Hold(), Say("whole."), Say("Two.")]), []
    with tackroom.session_sync(fake) as session:
        other = threading.Thread(target=lambda: results.append(session.run("Second").text))
        with session.stream("First") as turn:
            for event in turn:
                if event == tackroom.TextDelta("One "):
                    other.start()
                    other.join(0.5)
                    fake.release()
        other.join()
    assert [turn.result.text, *results] == ["One whole.", "Two."]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_session_that_is_used_after_fork_says_so_and_stays_the_parents():
    with tackroom.session_sync(FakeAgent([Say("Mine.")])) as session:
        if not (child := os.fork()):
            signal.alarm(20)
            try:
                session.run("Go")
            except tackroom.InvalidInput as error:
                session.close()
                os._exit(0 if "fork" in str(error) else 1)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert session.run("Go").text == "Mine."


def test_running_out_of_descriptors_is_an_error_at_every_step():
    fake = FakeAgent(lambda _: Say("Hi."))
    program = """
import contextlib, gc, os, resource, sys, tackroom
gc.disable()  # It would hide a descriptor that a failed attempt has kept.
agent = tackroom.AcpAgent(sys.argv[1:])
tackroom.run_sync(agent, "Load everything")
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
held = []
with contextlib.suppress(OSError):
    while True:
        held.append(os.open(os.devnull, os.O_RDONLY))
while True:
    try:
        sys.exit(tackroom.run_sync(agent, "Go", timeout=20).text)
    except tackroom.TackroomError as error:
        assert "Too many open files" in str(error), error
        os.close(held.pop())
"""
    done = subprocess.run([sys.executable, "-c", program, *fake.command], capture_output=True, text=True, timeout=60)
    assert done.stderr.endswith("Hi.\n") and "Exception ignored" not in done.stderr, done.stderr
