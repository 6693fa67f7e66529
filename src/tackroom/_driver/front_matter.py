"""The YAML at the top of a skill, a command, a rule or a subagent."""

import re
from typing import Any

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)


def split(text: str) -> tuple[dict[str, Any], str]:
    """What a Markdown file says of itself, in texts, lists and tables, and the rest of it."""
    if not (found := _FRONT_MATTER.match(text)):
        return {}, text.strip()
    import yaml  # type: ignore[import-untyped]

    try:
        about = yaml.load(found[1], yaml.BaseLoader)  # Every value is text, and no tag makes an object.
    except (yaml.YAMLError, RecursionError):  # The agents take a colon in a description, which YAML does not.
        about = dict(re.findall(r"^([\w-]+):[ \t]*(.*)$", found[1], re.MULTILINE))
    return about if isinstance(about, dict) else {}, text[found.end() :].strip()
