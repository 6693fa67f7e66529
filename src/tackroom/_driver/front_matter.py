"""The YAML at the top of a skill, a command, a rule or a subagent."""

import contextlib
import re
from itertools import accumulate
from typing import Any

#: Past these, in characters and in brackets, PyYAML takes seconds, and the head is read line by line instead.
LONGEST, DEEPEST = 2**15, 32
_FRONT_MATTER = r"(?ms)\s*---[ \t]*\n(.*?)^---[ \t]*$"


def cut(text: str) -> tuple[str, str]:
    """The YAML as it is written, for those who must read it as strictly as their agent does, and the rest."""
    found = re.match(_FRONT_MATTER, text)
    return (found[1], text[found.end() :].strip()) if found else ("", text.strip())


def split(text: str) -> tuple[dict[str, Any], str]:
    """What a Markdown file says of itself, in texts, lists and tables, and the rest of it."""
    head, rest = cut(text)
    if not head:
        return {}, rest
    import yaml  # type: ignore[import-untyped]

    depths = accumulate(1 if each in "[{" else -1 for each in re.findall(r"[][{}]", head))
    if len(head) <= LONGEST and max(depths, default=0) <= DEEPEST:
        # The last two are for an escape that names no character.
        with contextlib.suppress(yaml.YAMLError, RecursionError, ValueError, OverflowError):
            about = yaml.load(head, yaml.BaseLoader)  # Every value is text, and no tag makes an object.
            return about if isinstance(about, dict) else {}, rest
    # The agents take a colon in a description, which YAML does not.
    return dict(re.findall(r"^([\w-]+):[ \t]*(.*)$", head, re.MULTILINE)), rest
