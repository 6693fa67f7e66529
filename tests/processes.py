"""The processes that a test has started."""

import psutil


def children():
    """Leaves out the PostgreSQL server, which stays from the first test that needs it to the end of the run."""
    found = []
    for child in psutil.Process().children():
        try:
            if child.name() != "postgres":
                found.append(child)
        except psutil.NoSuchProcess:
            continue
    return found
