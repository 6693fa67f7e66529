"""Has Droid start its commands with a stand-in shell, for which it has no setting (0.215).

It runs each under a bash script of its own, which must remain its child. A hook could rewrite the command, but one of
the user's might come first. So we use BASH_ENV, the file that bash reads before anything else.
"""

import shlex
from pathlib import Path

#: The script's second argument is the shell for the command. One for the background is a line that finds bash on PATH.
_REDIRECT = """if [ "$0" = factory-execute-supervisor ]; then
  set -- "$1" {shell} "${{@:3}}"
elif [[ $BASH_EXECUTION_STRING == "exec nohup bash -c '"* ]]; then
  PATH={folder}:$PATH
fi
"""


def startup_file(shell: Path, users_own: str | None) -> str:
    """From there on the user's own BASH_ENV holds again, so that no other bash is touched."""
    restore = f"BASH_ENV={shlex.quote(users_own)}" if users_own else "unset BASH_ENV"
    return _REDIRECT.format(shell=shlex.quote(str(shell)), folder=shlex.quote(str(shell.parent))) + restore + "\n"
