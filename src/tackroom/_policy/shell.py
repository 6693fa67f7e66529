"""What a shell command line would run, and whether a rule's pattern covers it."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

#: A longer command, or one wrapped more deeply in `sh -c`, counts as one that we cannot read.
LONGEST = 100_000
DEEPEST = 4

_BASH = Language(tree_sitter_bash.language())
_LITERAL = {"word", "number", "raw_string", "string", "string_content", "concatenation", "command_name", '"'}
_PLAIN = _LITERAL | {"program", "list", "pipeline", "command", "redirected_statement", "&&", "||", "|", ";"}
_HARMLESS_REDIRECT = re.compile(rb"[12]?>&[12]|[12&]?>>? ?/dev/null")
# Where the grammar and bash split words differently, or may: tree-sitter-bash 0.25 joins a line that starts with a
# backslash to the one before.
_DOUBTFUL = re.compile(r"\\\s|\n\s*\\|[\x00-\x08\x0b-\x1f\x7f]|[^\S \t\n]")
_SHELLS = ("bash", "sh", "zsh", "dash")
_WRAPPERS = {
    *_SHELLS,
    *("eval", "exec", "command", "builtin", "env", "sudo", "doas", "xargs", "find"),
    *("nice", "nohup", "setsid", "stdbuf", "time", "timeout", "watch", "busybox"),
}
#: Programs that may be fed by a pipe, each with an expression for its words. None names a file, or writes or runs one.
_COUNT = r"(?:-q|-\d+|-[nc]\0?[+-]?\d+|--(?:lines|bytes)[=\0][+-]?\d+)\0"
_GREP_OPTION = r"(?:-[EFGPivnwxcoahq]+|-[ABCm]\0?\d+|--color=(?:never|always|auto)|--line-buffered)\0"
_FILTERS = {
    **dict.fromkeys(["head", "tail"], f"(?:{_COUNT})*"),
    "grep": rf"(?:{_GREP_OPTION})*(?:(?:-e\0[^\0]*\0)+|[^-\0][^\0]*\0)(?:{_GREP_OPTION})*",
    "sort": r"(?:-[nrufhVb]+\0|-k\0?[\d,nr]+\0)*",
    "uniq": r"(?:-[cdui]+\0)*",
    "cut": r"(?:-[cfb]\0?[\d,-]+\0|-d\0?[^\0]\0)*",
    "wc": r"(?:-[lwcm]+\0)*",
    "cat": "",
}


class Parsed(NamedTuple):
    #: The words of each simple command, however deep it stands.
    commands: list[list[str]]
    #: Whether each program's name is written out, so that a deny rule can be checked.
    visible: bool
    #: Whether it is nothing but those commands: no substitution, variable, redirection or control flow.
    plain: bool
    #: Those of the commands, by number, that read a pipe and have no word that the shell could expand into files.
    piped: frozenset[int] = frozenset()

    def needing_a_rule(self) -> list[list[str]]:
        """The commands, less those that only filter another's output."""
        return [words for number, words in enumerate(self.commands) if not (number in self.piped and _is_filter(words))]


def _walk(root: Node) -> Iterator[Node]:
    stack = [root]
    while stack:
        node = stack.pop()
        if not (node.type == "file_redirect" and _HARMLESS_REDIRECT.fullmatch(node.text or b"")):
            yield node
            stack.extend(reversed(node.children))


def parse(line: str) -> Parsed:
    if len(line) > LONGEST or _DOUBTFUL.search(line):
        return Parsed([], False, False)
    root = Parser(_BASH).parse(line.encode(errors="replace")).root_node
    commands: list[list[str]] = []
    visible, plain, piped = not root.has_error, True, set()
    for node in _walk(root):
        plain = plain and node.type in _PLAIN
        # The grammar leaves some expansions inside a word, where bash still carries them out.
        if node.type in ("word", "string_content") and re.search(rb"[$`]", node.text or b""):
            plain = False
        if node.type == "word" and b"\n" in (node.text or b""):
            visible = False
        if node.type == "command" and (name := node.child_by_field_name("name")):
            literal = all(part.type in _LITERAL for part in _walk(name))
            visible = visible and literal and not re.search(rb"[*?{]|.\[", name.text or b"")
            words = (name, *node.children_by_field_name("argument"))
            bare = (part.text or b"" for word in words for part in _walk(word) if part.type == "word")
            if _follows_pipe(node) and not any(re.search(rb"[*?[{~]", text) for text in bare):
                piped.add(len(commands))
            commands.append([_unquote((word.text or b"").decode()) for word in words])
    return Parsed(commands, visible, plain and visible and bool(commands), frozenset(piped))


def _follows_pipe(command: Node) -> bool:
    return bool(command.prev_sibling and command.prev_sibling.type == "|")


def _is_filter(words: Sequence[str]) -> bool:
    return words[0] in _FILTERS and bool(re.fullmatch(_FILTERS[words[0]], "".join(f"{word}\0" for word in words[1:])))


def _unquote(word: str) -> str:
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word


def matches(pattern: str, words: Sequence[str]) -> bool:
    """The pattern is matched word by word, and a final `*` also covers any words after it."""
    try:
        wanted = shlex.split(pattern)
    except ValueError:
        return False
    if wanted[-1] == "*":
        wanted.pop()
        words = words[: len(wanted)]
    elif wanted[-1].endswith("*") and "/" not in wanted[-1]:
        words = words[: len(wanted)]
    return len(words) == len(wanted) and all(
        word == want or (fnmatchcase(word, want) and ".." not in re.split(r"[/{},]", word))
        for word, want in zip(words, wanted, strict=True)
    )


def allowed(line: str, patterns: Sequence[str]) -> bool:
    parsed = parse(line)
    return parsed.plain and all(
        any(matches(pattern, words) for pattern in patterns) for words in parsed.needing_a_rule()
    )


def may_run(line: str, pattern: str, depth: int = 0) -> bool:
    """Whether the line might run what the pattern describes, also through `env`, `xargs` or `sh -c`."""
    parsed = parse(line)
    if not parsed.visible or depth > DEEPEST:
        return True
    for words in parsed.commands:
        program = os.path.basename(words[0])
        if program in _SHELLS and all(word.startswith("-") for word in words[1:]):
            return True  # It runs whatever it is fed.
        for start in range(len(words) if program in _WRAPPERS else 1):
            rest = words[start : start + 100]
            if matches(pattern, rest) or matches(pattern, [os.path.basename(rest[0]), *rest[1:]]):
                return True
            if start and re.search(r"[\s;&|$`]", rest[0]) and may_run(rest[0], pattern, depth + 1):
                return True
    return False
