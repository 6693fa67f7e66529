import os
import subprocess
import sys

import pytest

from tackroom import history
from tackroom.testing import Say


@pytest.mark.slow
def test_bash_completes_commands_flags_agents_sessions_and_folders(fake, tackroom, on_screen, project):
    fake([Say("Done")], "mine")
    tackroom("run", "-a", "mine", "Say $(touch pwned)")
    (project / "folder").mkdir()
    (project / "rc").write_text("PS1='$ '\n" + tackroom("completion", "bash").stdout)
    id = history.sessions()[0].id[:8]
    shell = on_screen(command=["bash", "--rcfile", "rc"])
    shell.type("tackroom ch\t--ag\tmi\t--resume \t--permissions e\t-C fo\t")
    shell.wait_for(f"tackroom chat --agent mine --resume {id} --permissions edit -C folder/")
    shell.type("\x15tackroom sessions sh\t\t")
    shell.wait_for(f"tackroom sessions show {id}")
    assert not (project / "pwned").exists()


def complete(line):
    """The lines for fish, and the modules that they took."""
    code = "import atexit, sys, tackroom._cli as cli; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    words = {"_TACKROOM_COMPLETE": "fish_complete", "COMP_WORDS": line, "COMP_CWORD": line.rpartition(" ")[2]}
    command = [sys.executable, "-c", f"{code}; cli.main(prog_name='tackroom')"]
    done = subprocess.run(command, env=os.environ | words, capture_output=True, text=True, check=True)
    return done.stdout.splitlines(), set(done.stderr.split())


def test_a_command_is_completed_without_loading_any():
    lines, modules = complete("tackroom ru")
    assert lines == ["plain,run\tGive an agent one prompt and print its answer."]
    assert modules.isdisjoint({"tackroom._cli.run", "rich", "asyncio"})


def test_a_broken_config_leaves_the_built_in_agents(user_file):
    user_file.write_text("[agents")
    assert complete("tackroom review -e cod")[0] == ["plain,codex"]
