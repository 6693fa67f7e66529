"""Other people's programs that judge what we write. `scripts/test` installs them."""

import os
import sys
from pathlib import Path

import pytest

PLACES = {
    "actionlint": "actionlint/bin/actionlint",
    "sarif": f"sarif/node_modules/@microsoft/sarif-multitool-{sys.platform}/Sarif.Multitool",
}


def validator(name):
    if not (program := Path(os.environ["TACKROOM_DEV_CACHE"], PLACES[name])).exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"No {program.name}: run scripts/test.")
    return program
