"""The settings that git takes from variables, which reach every git that a child starts."""

from collections.abc import Mapping


def read(env: Mapping[str, str]) -> list[tuple[str, str]]:
    count = env.get("GIT_CONFIG_COUNT", "")
    numbers = range(min(int(count), 1000) if count.isdecimal() else 0)
    pairs = ((env.get(f"GIT_CONFIG_KEY_{n}"), env.get(f"GIT_CONFIG_VALUE_{n}", "")) for n in numbers)
    return [(key, value) for key, value in pairs if key]


def as_variables(settings: list[tuple[str, str]]) -> dict[str, str]:
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def without_bare_repositories(env: Mapping[str, str]) -> dict[str, str]:
    """Git takes any folder with the right files for a repository, and runs the programs that its config names."""
    return as_variables([*read(env), ("safe.bareRepository", "explicit")])
