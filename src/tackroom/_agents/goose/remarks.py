"""Goose reports most failures, and some other endings, as text in the place of the model's answer."""

import re

from ..._driver.driver import Driver
from ..._errors import TackroomError
from ..._events import StopReason

_ENDINGS: dict[str, StopReason] = {
    "The provider refused this request.": "refusal",
    "I've reached the maximum number of actions I can do without user input.": "max_turns",
    "Response stopped because the model reached its output-token limit.": "max_tokens",
}
_FAILURES = (
    *("Ran into this error: ", "Ran into this error trying to compact: ", "Network error: "),
    *("The model returned an empty response. ", "Unable to continue: Context limit", "Maximum retry attempts ("),
    *("Please add credits to your account", "Please check your account with your provider"),
)
#: How each of its remarks begins.
STARTS = (*_ENDINGS, *_FAILURES)

_ADVICE = re.compile(
    r"\s+(?:Please (?:retry if|resend your|try again or)|Try using a shorter|Use a model or).*", re.DOTALL
)


def meaning(driver: Driver, text: str) -> TackroomError | StopReason | None:
    """`None` is for text that is no remark."""
    if reason := next((reason for start, reason in _ENDINGS.items() if text.startswith(start)), None):
        return reason
    return failure(driver, text) if text.startswith(_FAILURES) else None


def may_be_the_models(text: str) -> bool:
    """A model might begin like this too, but would not go on to Goose's advice."""
    return text.startswith(("Ran into this error: ", "Network error: ")) and not _ADVICE.search(text)


def failure(driver: Driver, text: str) -> TackroomError:
    detail = _ADVICE.sub("", text.removeprefix("Ran into this error: ")).replace("effective context", "context")
    if re.search(r"add (?:more )?credits", detail):
        return driver.failure(detail, 402)
    status = re.search(r"\(([45]\d\d)\b", detail[:150])
    return driver.failure(detail, int(status[1]) if status else None)
