"""The TOML files: the user's, a project's, and the record of which projects' files are trusted."""

from .files import read, user_file


def user_agents() -> dict[str, list[str]]:
    """The commands of the ACP agents that the user's file names."""
    config = read(user_file())
    return {id: table["command"] for id, table in config.agents.items() if "command" in table} if config else {}
