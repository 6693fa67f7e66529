import asyncio
import copy
import gc
import os
import pickle
from datetime import UTC, datetime

import pytest

import tackroom
from tackroom import Done, InvalidInput, PermissionRequest
from tackroom.testing import Fail, FakeAgent, Hold, Say, Shell, Stall, Write
from tests.processes import children

pytestmark = pytest.mark.usefixtures("no_leftovers")


def parrot(request):
    return Say(request.prompt)


async def holding(fake):
    assert await asyncio.to_thread(fake.holding.wait, 30)


async def test_a_second_turn_waits_for_the_first():
    fake = FakeAgent([Hold(), Say("First"), Say("Second")])
    async with tackroom.session(fake) as session:
        turns = [asyncio.create_task(session.run(prompt)) for prompt in ("one", "two")]
        await holding(fake)
        assert fake.prompts == ["one"]
        fake.release()
        assert [result.text for result in await asyncio.gather(*turns)] == ["First", "Second"]


async def test_a_waiting_turn_is_cancelled_without_touching_the_running_one():
    fake = FakeAgent([Hold(), Say("First")])
    async with tackroom.session(fake) as session:
        first = asyncio.create_task(session.run("one"))
        await holding(fake)
        async with session.stream("two") as second:
            await asyncio.sleep(0)
        fake.release()
        assert (second.result.stop_reason, (await first).text, fake.prompts) == ("cancelled", "First", ["one"])


async def test_the_callers_own_timeout_cancels_the_turn_and_keeps_the_session():
    fake = FakeAgent([Stall(), Say("Next")])
    async with tackroom.session(fake) as session:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as limit:
                asyncio.create_task(holding(fake)).add_done_callback(lambda _: limit.reschedule(0))
                await session.run("one")
        assert (await session.run("two")).text == "Next"


@pytest.mark.parametrize("ending", ["close", "cancel"])
async def test_a_start_can_be_interrupted_at_any_step(ending, isolated):
    fake = FakeAgent(parrot)
    for steps in range(12):
        session = tackroom.session(fake)
        entering = asyncio.ensure_future(session)
        for _ in range(steps):
            await asyncio.sleep(0)
        await session.close() if ending == "close" else entering.cancel()
        [outcome] = await asyncio.gather(entering, return_exceptions=True)
        assert isinstance(outcome, InvalidInput | asyncio.CancelledError | tackroom.Session)
        if outcome is session:
            await session.close()
        assert not children()
        assert not list(isolated.tmp.glob("tackroom*"))


async def test_closing_ends_the_running_turn_and_the_waiting_one():
    fake = FakeAgent([Say("Half", more=True), Stall()])
    session = await tackroom.session(fake)
    turns = [asyncio.create_task(session.run(prompt)) for prompt in ("one", "two")]
    await holding(fake)
    await asyncio.gather(session.close(), session.close())
    assert [result.stop_reason for result in await asyncio.gather(*turns)] == ["cancelled"] * 2
    with pytest.raises(InvalidInput, match="closed"):
        await session.run("three")


async def test_closing_cancels_a_turn_that_has_only_just_been_entered():
    async with tackroom.session(FakeAgent([Stall()])) as session, session.stream("go") as turn:
        await session.close()
    assert turn.result.stop_reason == "cancelled"


async def test_on_event_sees_every_event_and_its_exception_reaches_the_caller():
    events = []

    async def note(event):
        events.append(event)

    result = await tackroom.run(FakeAgent(parrot), "hello", on_event=note)
    assert (events[0], events[-1]) == (tackroom.TextDelta("hello"), Done(result))
    with pytest.raises(ZeroDivisionError):
        await tackroom.run(FakeAgent([Say("a", more=True), Stall()]), "go", on_event=lambda event: 1 / 0)


async def test_misuse_of_a_turn_is_explained():
    async with tackroom.session(FakeAgent(parrot)) as session:
        turn = session.stream("go")
        with pytest.raises(InvalidInput, match="Enter the turn"):
            aiter(turn)
        with pytest.raises(InvalidInput, match="has not ended"):
            _ = turn.result
        async with turn:
            assert isinstance([event async for event in turn][-1], Done)
        with pytest.raises(InvalidInput, match="not running"):
            await turn.steer("left")
        with pytest.raises(InvalidInput, match="runs once"):
            await turn.__aenter__()


@pytest.mark.parametrize(
    ("agent", "prompt", "options", "remedy"),
    [
        ("cladue", "go", {}, "Did you mean 'claude'"),
        ("claude", " \n", {}, "Say what"),
        ("claude", "go", {"permission": "allow"}, "Did you mean 'permissions'"),
        ("claude", "go", {"permissions": "alow"}, "Did you mean 'allow'"),
        ("claude", "go", {"cwd": "/no/such/folder"}, "Create it"),
        ("claude", "go", {"binary": "/no/such/program"}, "Correct `binary`"),
        ("claude", "go", {"timeout": float("nan")}, "above 0"),
        ("claude", "go", {"permissions": "ask"}, "Use `stream`"),
        ("claude", "go", {"resume": "codex:1"}, "belongs to codex"),
        ([], "go", {}, "Name at least one"),
    ],
)
async def test_bad_input_gets_its_remedy(agent, prompt, options, remedy):
    with pytest.raises(tackroom.TackroomError, match=remedy):
        await tackroom.run(agent, prompt, **options)


async def test_a_program_that_cannot_be_run_is_not_installed(tmp_path):
    (program := tmp_path / "agent").write_text("#!/no/such/interpreter\n")
    program.chmod(0o755)
    with pytest.raises(tackroom.NotInstalled, match="Cannot start"):
        await tackroom.run(tackroom.AcpAgent([program]), "go")


async def test_a_folder_that_goes_before_the_start_is_a_typed_error(tmp_path):
    (cwd := tmp_path / "gone").mkdir()
    session = tackroom.session(FakeAgent(), cwd=cwd)
    cwd.rmdir()
    with pytest.raises(tackroom.TackroomError, match="gone"):
        await session


async def test_a_missing_temporary_folder_is_a_typed_error(monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "/no/such/folder")
    with pytest.raises(tackroom.AgentExited, match="/no/such/folder"):
        await tackroom.run(FakeAgent(), "go")


async def test_an_error_survives_pickling_with_its_partial_result(tmp_path):
    fake = FakeAgent([Write("a.txt", "x"), Say("Half", more=True), Fail(429, retry_after=600)])
    with pytest.raises(tackroom.RateLimited) as caught:
        async with tackroom.stream(fake, "go", cwd=tmp_path, permissions="ask") as turn:
            async for event in turn:
                if isinstance(event, PermissionRequest):
                    assert pickle.loads(pickle.dumps(event)) == copy.deepcopy(event) == event
                    await event.deny()
    twin = pickle.loads(pickle.dumps(caught.value))
    assert (type(twin), str(twin), vars(twin)) == (tackroom.RateLimited, str(caught.value), vars(caught.value))
    assert twin.partial.denied and twin.reset_at > datetime.now(UTC)


def test_every_error_and_the_capabilities_can_be_pickled():
    kinds = [getattr(tackroom, name) for name in tackroom.__all__]
    for kind in [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, tackroom.TackroomError)]:
        twin = pickle.loads(pickle.dumps(error := kind("Why", agent="pi")))
        assert (type(twin), str(twin), vars(twin)) == (kind, "Why", vars(error))
    can = tackroom.capabilities("pi")
    twin = pickle.loads(pickle.dumps(can))
    assert (twin, twin.deny.note, twin.unasked) == (can, can.deny.note, can.unasked)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_copy_runs_its_own_agent_and_leaves_ours_alone():
    fake = FakeAgent(lambda _: [Shell("echo $PPID"), lambda request: Say(request.tool_results[-1])])
    with tackroom.session_sync(fake, permissions="allow") as session:
        ours = session.run("one").text
        if not (child := os.fork()):
            try:
                os._exit(tackroom.run_sync(fake, "two", permissions="allow").text == ours)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert session.run("three").text == ours


async def test_a_finished_turn_is_freed_without_the_collector():
    def results():
        return sum(isinstance(each, tackroom.Result) for each in gc.get_objects())

    async with tackroom.session(FakeAgent(parrot), history=True) as session:
        gc.collect()
        gc.disable()
        try:
            before = results()
            for _ in range(10):
                await session.run("Go")
            assert results() - before <= 2
        finally:
            gc.enable()
