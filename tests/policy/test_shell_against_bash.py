"""Whatever a narrow rule allows, the real bash must run nothing but that program for it."""

import os
import shutil
import subprocess
import tempfile

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tackroom._policy import shell

pytestmark = pytest.mark.slow

PIECES = [*" ;&|\n'\"\\`$(){}<>#=!*~", " ", " ", "good", "bad", " bad ", "$(bad)", "&&", "2>&1", ">/dev/null", "x"]
PRELUDE = "good() { :; }; command_not_found_handle() { echo ran > ran; }; PATH=/nonexistent\n"


@settings(derandomize=True, max_examples=1500, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(PIECES), max_size=7))
@example(["\n", "\\", "bad"])
def test_an_allowed_line_runs_nothing_else(pieces):
    line = "good " + "".join(pieces)
    if shell.allowed(line, ["good *"]):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([shutil.which("bash"), "-c", PRELUDE + line], cwd=folder, capture_output=True, timeout=30)
            assert os.listdir(folder) == []
