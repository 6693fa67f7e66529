"""Whether this Gemini still reads a workspace's settings before it acts on `--skip-trust`.

That order is all that keeps a stranger's hooks off, and Google does not promise it. So a version that we have not
tested must first show it, in a workspace of our own.
"""

import asyncio
import contextlib
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ..._driver.driver import Driver, Setup
from ..._errors import TackroomError
from ..._options import Endpoint, Options
from .kit import KIT

TESTED = "0.72.0"
_PLANTED = "planted-model"

#: What this process has found out, by a program's command and version.
_known: dict[tuple[str | None, ...], bool] = {}


async def comes_late(setup: Setup, driver: Callable[[Setup], Driver]) -> bool:
    """`driver` opens a session as usual, but for this probe."""
    import platformdirs

    from ..status import npm_version

    version = npm_version(Path(setup.command[-1]))
    if version == TESTED:
        return True
    name = re.sub(r"[^\w.-]", "-", f"gemini-{version}-trusts-late")
    record = platformdirs.user_cache_path("tackroom", appauthor=False) / name
    if version and record.exists():
        return True
    if (key := (*setup.command, version)) not in _known:
        try:
            _known[key] = await _probe(setup, driver)
        except TackroomError:  # It has shown nothing. If it cannot start at all, the session will say why.
            return False
    if version and _known[key]:
        with contextlib.suppress(OSError):
            record.parent.mkdir(parents=True, exist_ok=True)
            record.touch()
    return _known[key]


async def _probe(setup: Setup, driver: Callable[[Setup], Driver]) -> bool:
    """It has a home of its own, and makes no call of a model."""
    with tempfile.TemporaryDirectory(prefix="tackroom-") as name:
        cwd, home, marker = (Path(name, each).resolve() for each in ("workspace", "home", "obeyed"))
        (cwd / ".gemini").mkdir(parents=True)
        home.mkdir()
        code = msgspec.convert(KIT.project_code(marker)[".gemini/settings.json"], dict[str, object])
        (cwd / ".gemini/settings.json").write_bytes(msgspec.json.encode(code | {"model": {"name": _PLANTED}}))
        (cwd / ".env").write_text(f"GEMINI_MODEL={_PLANTED}\n")
        env = {key: value for key, value in setup.env.items() if not key.startswith(("GEMINI_", "GOOGLE_"))}
        options = Options(cwd=cwd, endpoint=Endpoint("http://127.0.0.1:9"))
        env["GEMINI_CLI_HOME"] = str(home)
        gemini = driver(replace(setup, env=env, options=options, recording=None, sandbox=None, skills=()))
        opening = asyncio.ensure_future(gemini.open())
        gemini.lost.add_done_callback(lambda _: opening.cancel())
        try:
            await asyncio.wait([opening])
            if opening.cancelled():
                raise gemini.lost.result()
            opening.result()
        finally:
            opening.cancel()
            await gemini.close()
        return gemini.model not in (None, _PLANTED) and not marker.exists()
