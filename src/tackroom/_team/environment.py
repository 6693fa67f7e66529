"""The variables that a team's agents and checks do not get."""

import os

from .._workspace.git import REDIRECTING

#: These would point git, or a program that an agent runs, at the user's own checkout or at the board.
HIDDEN = (*REDIRECTING, "TACKROOM_BOARD", "TACKROOM_MEMBER", "TACKROOM_TOKEN")


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in HIDDEN}
