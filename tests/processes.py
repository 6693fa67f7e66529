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


def arguments():
    """The words on the command lines of all descendants, any of which may end as we look."""
    ours = {child.pid for child in psutil.Process().children(recursive=True)}
    return [
        word for each in psutil.process_iter(["cmdline"]) if each.pid in ours for word in each.info["cmdline"] or ()
    ]
