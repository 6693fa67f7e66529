"""The TOML files."""


def user_agents() -> dict[str, list[str]]:
    """The commands of the ACP agents that the user's file names."""
    return {}
