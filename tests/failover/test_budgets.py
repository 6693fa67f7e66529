import pytest

import tackroom
from tackroom.testing import FakeAgent, Say, Write


@pytest.mark.parametrize("budget", [{"token_budget": 200}, {"cost_budget_usd": 0.0015}])
async def test_a_budget_cancels_the_turn_and_the_session_can_be_resumed(budget, tmp_path):
    fake = FakeAgent([Write(f"{n}.txt", "x") for n in range(20)])
    with pytest.raises(tackroom.BudgetExceeded, match=next(iter(budget))) as raised:
        await tackroom.run(fake, "Write", cwd=tmp_path, permissions="edit", **budget)
    assert raised.value.partial.usage.input_tokens == 200 and len(list(tmp_path.iterdir())) <= 2
    fake.play([Say("Done.")])
    assert (await tackroom.run(fake, "Go on", resume=raised.value.partial.session_id, **budget)).text == "Done."


async def test_a_budget_covers_the_session_and_is_checked_before_a_turn():
    fake = FakeAgent(lambda _: Say("Hi."))
    async with tackroom.session(fake, token_budget=240) as session:
        await session.run("One")
        await session.run("Two")
        with pytest.raises(tackroom.BudgetExceeded, match="240 tokens of 240"):
            await session.run("Three")
    assert fake.prompts == ["One", "Two"]


async def test_repairs_count_and_then_end():
    fake = FakeAgent(lambda _: Say("No."))
    with pytest.raises(tackroom.BudgetExceeded):
        await tackroom.run(fake, "Count", output=int, token_budget=120)
    with pytest.raises(tackroom.InvalidOutput, match="after 2 repairs") as raised:
        await tackroom.run(fake, "Count", output=int)
    assert (len(fake.prompts), raised.value.partial.usage.input_tokens) == (4, 300)
