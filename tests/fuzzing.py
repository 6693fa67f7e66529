"""Seeded cases for the fuzzers: a few by default, and for TACKROOM_FUZZ_SECONDS each in a long run."""

import itertools
import os
import random
import time

import pytest

SECONDS = float(os.environ.get("TACKROOM_FUZZ_SECONDS", 0))
SEED = int(os.environ.get("TACKROOM_FUZZ_SEED", 0))


def fuzzer(test):
    return pytest.mark.fuzz(pytest.mark.timeout(SECONDS + 180)(test))


def cases(at_least, share=1):
    """A generator of chance for each case. `share` is this loop's part of the time. A failure shows its `name`."""
    deadline = time.monotonic() + SECONDS * share
    for number in itertools.count():
        if number >= at_least and time.monotonic() > deadline:
            print(f"{number} cases")
            return
        rng = random.Random(name := f"{SEED} {number}")
        rng.name = name
        yield rng
