"""Recognises the shell lines that only read files, for agents whose models read and search through the shell.

A policy treats such a line as the read that it is. Anything in doubt stays a shell command.
"""

import glob
import itertools
import os
import re
from collections.abc import Iterator

from .._events import ToolKind

#: A pattern that names more files than this is not checked.
MOST_MATCHES = 1000

# For each program, the options that take no value, and those that take one. None of them writes, runs another
# program, follows a link that it finds, or names a further file.
_LINES = (r"-\d+|-[qv]+", r"-[nc]|--lines|--bytes")
_MATCHING = r"-[ABCme]|--(?:(?:after-|before-)?context|max-count|regexp)"
_OPTIONS = {
    "cat": (r"-[AbEnsTv]+", None),
    "nl": (r"-ba", r"-[bsvw]"),
    "wc": (r"-[clLmw]+", None),
    "head": _LINES,
    "tail": _LINES,
    "sed": (r"-n", None),
    "sort": (r"-[fhnruV]+", None),
    "pwd": (r"-[LP]", None),
    "ls": (r"-[1aAdFhlprRSt]+", None),
    "grep": (r"-[cEFhHiIlLnoPqrsvwx]+|--(?:line-number|ignore-case)", _MATCHING + r"|--(?:in|ex)clude(?:-dir)?"),
    "rg": (
        r"-[cFHiIlnNoPqsSuUvwx]+|--(?:files|files-with-matches|hidden|no-ignore|no-heading|line-number|count"
        r"|ignore-case|smart-case|fixed-strings|no-messages)",
        _MATCHING + r"|-[gtTM]|--(?:i?glob|type|type-not|max-depth|max-columns|sort)",
    ),
    "find": (r"-(?:print|prune|not|o|a|empty)", r"-(?:i?name|i?path|type|maxdepth|mindepth)"),
}
_SEARCHES = ("ls", "grep", "rg", "find")
_SED_PRINTS = re.compile(r"(?:\d+(?:,(?:\d+|\$))?p;? ?)+")


def classify(command: str, cwd: str) -> tuple[ToolKind, list[str]]:
    """The kind of a command that runs in `cwd`, and the absolute paths that it reads."""
    from .._policy import shell

    parsed = shell.parse(command)
    # A backslash means one thing in each kind of quotes, and zsh runs code from a pattern's parentheses.
    unquoted = re.sub(r"'[^']*'|\"[^\"]*\"", "", command)
    if not parsed.plain or '\\"' in command or re.search(r"[\\(){}~^]|(?:^|\s)=|\*\*", unquoted):
        return "shell", []
    try:
        paths = [path for words in parsed.commands for path in _paths(words, cwd, bool(re.search(r"[*?[]", unquoted)))]
    except ValueError:
        return "shell", []
    searches = any(words[0] in _SEARCHES for words in parsed.commands)
    return "search" if searches else "read", list(dict.fromkeys(paths)) or [cwd]


def _paths(words: list[str], cwd: str, has_wildcards: bool) -> list[str]:
    """Raises `ValueError` unless this one command surely does no more than read them."""
    program, *arguments = words
    if program not in _OPTIONS:
        raise ValueError(program)
    switches, valued = _OPTIONS[program]
    operands, given = [], []
    rest = iter(arguments)
    for word in rest:
        if not word.startswith("-"):
            operands.append(word)
        elif valued and re.fullmatch(valued, word):
            given.append(word)
            if glob.has_magic(next(rest, "")) and has_wildcards:
                raise ValueError(word)  # Its value may become several words.
        elif re.fullmatch(switches, word):
            given.append(word)
        elif valued and re.fullmatch(valued, name := word.partition("=")[0] if word[1:2] == "-" else word[:2]):
            given.append(name)
        else:
            raise ValueError(word)
    if program == "sed" and not (operands and _SED_PRINTS.fullmatch(operands.pop(0))):
        raise ValueError(program)
    if program in ("grep", "rg") and operands and not {"-e", "--regexp", "--files"}.intersection(given):
        pattern = operands.pop(0)
        if has_wildcards and glob.has_magic(pattern):
            raise ValueError(pattern)
    if has_wildcards:
        operands = [match for operand in operands for match in _expand(operand, cwd)]
    if not operands and program in _SEARCHES:
        return [cwd]
    # `link/..` is left as written, for the policy to resolve.
    return [path if ".." in path else os.path.normpath(path) for path in (os.path.join(cwd, o) for o in operands)]


def _expand(pattern: str, cwd: str) -> Iterator[str]:
    matches = list(itertools.islice(glob.iglob(pattern, root_dir=cwd), MOST_MATCHES + 1))
    # A file's name could act as an option. Shells differ on classes, and some let `.*` match `..`.
    doubtful = "[" in pattern or re.search(r"(?:^|/)\.[^/]*[*?]", pattern)
    if doubtful or len(matches) > MOST_MATCHES or any(match.startswith("-") for match in matches):
        raise ValueError(pattern)
    yield from matches or [pattern]
