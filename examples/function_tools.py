"""Give an agent a Python function."""

import tackroom

OWNERS = {"parser.py": "Backend", "server.py": "Frontend"}


def find_owner(path: str) -> str:
    """Look up who owns a file.

    Args:
        path: Relative to the repository's root.
    """
    return OWNERS.get(path, "nobody")


print(tackroom.run_sync("claude", "Who owns parser.py?", tools=[find_owner]).text)
