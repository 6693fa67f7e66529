"""The JSON of editors' and agents' config files."""

import re


def without_comments(text: str) -> str:
    """JSON with comments and trailing commas, as plain JSON on the same lines."""
    for noise in (r"//[^\n]*|/\*.*?\*/", r",(?=\s*[}\]])"):
        pattern = re.compile(rf'("(?:[^"\\]|\\.)*")|{noise}', re.DOTALL)
        text = pattern.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    return text
