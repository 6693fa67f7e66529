"""The YAML at the top of a skill, a command, a rule or a subagent."""

import re
from typing import Any

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)


def cut(text: str) -> tuple[str, str]:
    """The YAML as it is written, for those who must read it as strictly as their agent does, and the rest."""
    found = _FRONT_MATTER.match(text)
    return (found[1], text[found.end() :].strip()) if found else ("", text.strip())


def split(text: str) -> tuple[dict[str, Any], str]:
    """What a Markdown file says of itself, in texts, lists and tables, and the rest of it."""
    head, rest = cut(text)
    if not head:
        return {}, rest
    import yaml  # type: ignore[import-untyped]

    try:
        about = yaml.load(head, yaml.BaseLoader)  # Every value is text, and no tag makes an object.
    except (yaml.YAMLError, RecursionError):  # The agents take a colon in a description, which YAML does not.
        about = dict(re.findall(r"^([\w-]+):[ \t]*(.*)$", head, re.MULTILINE))
    return about if isinstance(about, dict) else {}, rest
