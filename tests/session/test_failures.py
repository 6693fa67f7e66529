"""What a provider's words come to, by way of an agent that passes them on."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import tackroom
from tackroom import Usage
from tackroom._driver.failures import status_in
from tackroom.testing import Fail, FakeAgent, Say


async def failure(status, message):
    with pytest.raises(tackroom.TackroomError) as caught:
        await tackroom.run(FakeAgent([Fail(status, message)]), "Go")
    return caught.value


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "Your access token could not be refreshed. Please log out and sign in again.", "NotAuthenticated"),
        (400, "OAuth refresh failed for anthropic", "NotAuthenticated"),
        (400, "This organization has been disabled.", "NotAuthenticated"),
        (400, "You're out of extra usage.", "RateLimited"),
        (403, "Project proj_1 does not have access to model gpt-9", "ModelError"),
        (403, "The API requires a quota project, which is not set by default.", "ModelError"),
        (403, "Quota exceeded for this project", "RateLimited"),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", "ContextOverflow"),
        (400, "Your input exceeds the context window of this model.", "ContextOverflow"),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8).", "ContextOverflow"),
        (400, "prompt token count of 140000 exceeds the limit of 128000", "ContextOverflow"),
        (400, "prompt too long; exceeded max context length by 12 tokens", "ContextOverflow"),
        (400, "This model's maximum prompt length is 131072", "ContextOverflow"),
        (400, "Please reduce the length of the messages or completion", "ContextOverflow"),
        (429, "The prompt is too long for your rate limit", "RateLimited"),
    ],
)
async def test_the_error_says_what_to_do_next(status, message, kind):
    assert type(await failure(status, message)).__name__ == kind


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("Authentication failed for http://127.0.0.1:39473/v1/chat/completions. Status: 401", 401),
        ("POST https://gateway.example:443/code/500 gave HTTP/1.1 429", 429),
        ('{"url":"https://status.example:443","statusCode":503}', 503),
        ("HTTPError: 402", 402),
        ('POST "https://models.example/v1/messages": 402 Payment Required', 402),
        ("Cannot decode 512 bytes from https://models.example/gpt-405", None),
    ],
)
def test_no_other_number_is_taken_for_the_status(text, status):
    assert status_in(text) == status


async def test_a_limit_has_the_time_at_which_it_ends():
    now = datetime.now(UTC)
    soon = (await failure(429, "Usage limit. Try again in ~43 min.")).reset_at
    assert timedelta(minutes=43) <= soon - now < timedelta(minutes=45)
    morning = (await failure(429, "You've hit your usage limit. Try again at 6:40 AM.")).reset_at
    assert f"{morning.astimezone():%H:%M}" == "06:40" and timedelta(minutes=-1) < morning - now <= timedelta(hours=25)
    dated = (await failure(429, "Usage limit; try again at Mar 3rd, 2031 12:05 PM.")).reset_at
    assert dated == datetime(2031, 3, 3, 12, 5).astimezone()
    zoned = (await failure(429, "Limit reached, resets 5pm (Asia/Tokyo)")).reset_at
    assert zoned.astimezone(ZoneInfo("Asia/Tokyo")).hour == 17
    assert (await failure(429, "Usage limit. Try again at Feb 31st, 2031 1:00 PM.")).reset_at is None


async def test_a_login_that_is_refused_once_is_renewed_and_one_that_stays_refused_fails():
    assert (await tackroom.run(FakeAgent([Fail(403, "Token expired", times=1), Say("Hi.")]), "Go")).text == "Hi."
    fake = FakeAgent([Fail(401, "Invalid key", times=1000, retry_after=0.05)])
    with pytest.raises(tackroom.NotAuthenticated):
        await tackroom.run(fake, "Go")
    assert len(fake.requests) < 10


async def test_an_id_that_is_given_can_be_resumed():
    fake = FakeAgent(lambda _: Say("Hi."))
    async with tackroom.session(fake) as session:
        saved = session.id
    async with tackroom.session(fake, resume=saved) as session:
        await session.run("Go")
    assert (await tackroom.run(fake, "Again", resume=session.id)).session_id == session.id


def test_usages_add_up_from_zero():
    usages = [Usage(1, 2, 3, 4, 1, 0.5), Usage(1, 2, 3, 4, 1, None)]
    assert sum(usages, Usage.ZERO) == Usage(2, 4, 6, 8, 2, None)
