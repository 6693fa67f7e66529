import pytest

import tackroom
from tests.faults.dialects import DIALECTS
from tests.faults.playback import played_back  # noqa: F401
from tests.faults.rig import drain, puppet_agent, until


class Puppet:
    """One dialect's puppet, at work in its own folder."""

    def __init__(self, dialect, folder):
        self.dialect, self.folder, self.wire = dialect, folder, DIALECTS[dialect]()
        self.agent = puppet_agent(dialect, folder)

    def session(self, **options):
        return tackroom.session(self.agent, **{"cwd": self.folder, "idle_timeout": 30, **options})

    async def play(self, code, **options):
        """The events and the result of a turn that must succeed."""
        async with self.session(**options) as session, session.stream(code) as turn:
            events, _ = await drain(turn)
        return events, turn.result

    async def marked(self, name):
        await until((self.folder / name).exists)
        return (self.folder / name).read_text()


def pytest_generate_tests(metafunc):
    """A test runs in every dialect, or in those for which the function in its `only` is true."""
    if "dialect" in metafunc.fixturenames:
        applies = getattr(metafunc.function, "only", lambda wire: True)
        metafunc.parametrize("dialect", [name for name, wire in DIALECTS.items() if applies(wire())])


@pytest.fixture
def puppet(dialect, tmp_path, no_leftovers, caplog):
    yield Puppet(dialect, tmp_path)
    assert not [record.getMessage() for record in caplog.get_records("call") if record.name == "asyncio"]
