import pytest

import tackroom
from tests.faults.rig import long_lived, one_dialect, only


async def test_an_exit_carries_its_code_its_words_and_the_partial_text(puppet):
    with pytest.raises(tackroom.AgentExited, match=r"code 3.*out of cheese") as caught:
        await puppet.play(r"say('Half'); complain('\x1b[1;91mout of\x1b[0m cheese'); exit(3)")
    error = caught.value
    assert (error.exit_code, error.stderr, error.partial.text) == (3, "out of cheese\n", "Half")
    assert error.partial.session_id.startswith(f"{error.agent}:")


@pytest.mark.parametrize(
    ("ending", "code"), [("write(delta('cut')[:-9]); exit(0)", 0), ("os.kill(os.getpid(), signal.SIGKILL)", -9)]
)
async def test_an_end_without_an_answer_is_never_a_success(puppet, ending, code):
    with pytest.raises(tackroom.AgentExited) as caught:
        await puppet.play(f"say('Half'); {ending}")
    assert (caught.value.exit_code, caught.value.partial.text) == (code, "Half")


async def test_an_exit_at_the_start_says_why(puppet):
    with pytest.raises(tackroom.AgentExited, match="unknown flag"):
        await puppet.play("end()", env={"PUPPET_START": "complain('unknown flag'); exit(2)"})


@long_lived
async def test_after_a_crash_the_session_resumes_in_a_new_process(puppet):
    async with puppet.session() as session:
        with pytest.raises(tackroom.AgentExited):
            await session.run("exit(1)")
        first = session.id
        assert (await session.run("say('Back'); end()")).text == "Back"
        assert session.id == first


async def test_a_failed_model_call_is_never_an_answer(puppet):
    async with puppet.session() as session:
        for status, kind in ((401, tackroom.NotAuthenticated), (429, tackroom.RateLimited), (500, tackroom.ModelError)):
            with pytest.raises(kind) as caught:
                await session.run(f"send(wire.failed({status}, 'API Error: {status} no luck'))")
            assert "no luck" in str(caught.value)
        assert (await session.run("say('API Error: 401 is what you get'); end()")).stop_reason == "done"


@one_dialect
async def test_a_failure_that_goose_tells_as_its_answer_is_typed(puppet):
    told = (
        "Ran into this error: Request failed (429 Too Many Requests).\n\nPlease retry if you think this is transient."
    )
    with pytest.raises(tackroom.RateLimited):
        await tackroom.run("goose", f"say({told!r}); end()", binary=puppet.agent.command[0], cwd=puppet.folder)


@one_dialect
async def test_a_launchers_death_is_no_cancel(puppet):
    code = """
if not os.fork():
    signal.signal(signal.SIGTERM, lambda *_: (sleep(0.05), send(wire.cancelled()), exit(0)))
    os.kill(os.getppid(), signal.SIGKILL)
    sleep(300)
"""
    with pytest.raises(tackroom.AgentExited, match="signal 9"):
        await puppet.play(code)


@only(lambda wire: wire.agent in ("claude", "codex"))
async def test_a_status_that_is_no_number_is_left_out(puppet):
    with pytest.raises(tackroom.ModelError) as caught:
        await puppet.play("send(wire.failed('teapot', 'No luck'))")
    assert caught.value.status is None


@one_dialect
async def test_an_agent_may_cancel_its_own_turn(puppet):
    async with puppet.session() as session:
        assert (await session.run("send(wire.cancelled())")).stop_reason == "cancelled"
        assert (await session.run("say('Next'); end()")).text == "Next"
