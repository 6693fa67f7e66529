"""How much of each account's limits is used, and which are spent, remembered from one process to the next.

An account is an agent with its endpoint and login variables. Each has a small file, named by a digest of those, which
is replaced whole. It is only a hint for choosing among agents, so one that cannot be read or written is no error.
"""

import contextlib
import logging
import os
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec
from msgspec import Struct

from .._driver.spec import AgentSpec
from .._errors import RateLimited, TackroomError
from .._events import Quota
from .._options import Options
from .._process.secrets import is_secret
from . import registry
from .prepare import NEVER_INHERITED, search_env

#: A limit that ends sooner is over before another choice is likely to be made.
SHORTEST = timedelta(minutes=1)
#: No plan has a longer window. The file of an account that has not been heard of for this long is removed.
LONGEST = timedelta(days=35)

_EVERY_MODEL = "*"
_ALSO_LOGINS = ("HOME", "USERPROFILE", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "*_API_KEY", "*_BASE_URL")


class Standing(Struct, frozen=True):
    """What is known of an account. `spent` has the time of a reset for each model that it has no more of."""

    version: int = 1
    quotas: list[Quota] = []
    spent: dict[str, datetime] = {}

    def spent_until(self, model: str | None) -> datetime | None:
        return max((self.spent[key] for key in (_EVERY_MODEL, model or "") if key in self.spent), default=None)


def standing(spec: AgentSpec, options: Options) -> Standing:
    """Without the windows that have been reset since."""
    file = _file(spec, options, existing=True)
    try:
        known = msgspec.json.decode(file.read_bytes(), type=Standing) if file else Standing()
    except (OSError, msgspec.DecodeError):
        return Standing()
    return _current(known) if known.version == 1 else Standing()


def spent_until(spec: AgentSpec, options: Options) -> datetime | None:
    return standing(spec, options).spent_until(options.model)


def remember(
    spec: AgentSpec,
    options: Options,
    reports: Collection[tuple[Quota, bool]],
    *,
    error: TackroomError | None,
    answered: bool,
) -> None:
    """Take in how a prompt went. A report is a quota, and whether it stops every model when it is full."""
    before, model = standing(spec, options), options.model or ""
    spent = {key: until for key, until in before.spent.items() if not (answered and key in (_EVERY_MODEL, model))}
    if resets := [each.reset_at for each, binding in reports if binding and each.used >= 1 and each.reset_at]:
        spent[_EVERY_MODEL] = max(resets)
    if isinstance(error, RateLimited) and error.reset_at and error.reset_at > datetime.now(UTC) + SHORTEST:
        spent[model] = error.reset_at
    windows = {each.window: each for each in before.quotas} | {each.window: each for each, _ in reports}
    after = _current(Standing(1, list(windows.values()), spent))
    if after != before and (file := _file(spec, options, existing=False)):
        try:
            _write(file, after)
        except OSError as cause:
            logging.getLogger("tackroom").debug("the quota of %s could not be kept: %s", spec.id, cause)


def in_words(moment: datetime) -> str:
    """In local time."""
    local = moment.astimezone()
    return f"{local:%H:%M}" if local.date() == datetime.now().astimezone().date() else f"{local:%a %d %b %H:%M}"


def _current(known: Standing) -> Standing:
    now = datetime.now(UTC).timestamp()

    def ahead(moment: datetime | None) -> bool:
        return moment is not None and now < moment.timestamp() < now + LONGEST.total_seconds()

    quotas = [each for each in known.quotas if ahead(each.reset_at)]
    return Standing(1, quotas, {model: until for model, until in known.spent.items() if ahead(until)})


def _file(spec: AgentSpec, options: Options, *, existing: bool) -> Path | None:
    """There is none for a fake or a replay, nor for an agent whose accounts we could not tell apart."""
    # Every run comes here, so this is platformdirs' state folder on Linux without the cost of importing that.
    state = os.environ.get("XDG_STATE_HOME") or os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/.local/state")
    folder = Path(state, "tackroom/quota")
    if registry.substitutes or not spec.variables or not folder.is_absolute():
        return None
    if existing and not os.path.isdir(folder):
        return None
    import hashlib

    logins = {
        name: value
        for name, value in search_env(options).items()
        if name not in NEVER_INHERITED
        and (
            any(fnmatchcase(name.upper(), pattern) for pattern in (*spec.variables, *_ALSO_LOGINS))
            or (name in options.env and is_secret(name))
        )
    }
    endpoint = options.endpoint and (options.endpoint.url, options.endpoint.api_key)
    account = ascii((spec.id, endpoint, sorted(logins.items())))
    return folder / f"{hashlib.sha256(account.encode()).hexdigest()[:24]}.json"


def _write(file: Path, known: Standing) -> None:
    import tempfile

    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as fresh:
        fresh.write(msgspec.json.encode(known))
    os.replace(fresh.name, file)
    forgotten = (datetime.now(UTC) - LONGEST).timestamp()
    for other in file.parent.iterdir():
        with contextlib.suppress(FileNotFoundError):
            if other.stat().st_mtime < forgotten:
                other.unlink()
