"""What a review reports."""

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias, get_args

from msgspec import Struct
from msgspec.structs import replace

from .._events import Usage

Severity: TypeAlias = Literal["low", "medium", "high", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
Category: TypeAlias = Literal["guideline", "bug", "security"]
CATEGORIES: tuple[Category, ...] = get_args(Category)
Omission: TypeAlias = Literal["lock file", "generated", "excluded", "outside the paths"]


class Finding(Struct, frozen=True):
    """`line` to `end_line` count in the new version of the file, and `fix` is the text to put in their place.

    They are `None` if the model named a line that it cannot have meant: one that the diff does not show, or in a file
    outside the diff, one past its end. `fingerprint` stands for the code at `line`, wherever in the file that moves.
    """

    file: str
    line: int | None
    severity: Severity
    reason: str
    found_by: list[str]
    end_line: int | None = None
    fix: str | None = None
    category: Category = "bug"
    fingerprint: str = ""


class Gap(Struct, frozen=True):
    """A file that `engine` did not review, or not all of it. With no engine, none of them did."""

    file: str
    reason: str
    engine: str | None = None


class Review(Struct, frozen=True):
    """`findings` come with the most severe first. Those that name a file which does not exist are in `discarded`.

    `left_out` has the changed files that were not to be reviewed, each with why. `guidelines` are the files applied.
    """

    findings: list[Finding]
    complete: bool
    gaps: list[Gap] = []
    discarded: list[Finding] = []
    binary_files: list[str] = []
    usage: Usage = Usage()
    left_out: dict[str, Omission] = {}
    guidelines: list[str] = []

    def sarif(self) -> dict[str, Any]:
        """The review as a SARIF 2.1.0 log, such as GitHub's code scanning takes."""
        from ._sarif import log

        return log(self)


def why_discarded(finding: Finding) -> str:
    why = f"there is no file {finding.file}" if finding.file else "it names no file"
    return f"Not counted, as {why}: {finding.severity}: {finding.reason}"


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Findings that start on one line become one, with the highest severity and every reason."""
    places: dict[object, list[Finding]] = {}
    for finding in findings:
        places.setdefault((finding.file, finding.line or finding.reason), []).append(finding)
    joined = [
        replace(
            # A fix fits only its own lines, so both come from one finding.
            max(same, key=lambda each: (each.fix is not None, SEVERITIES.index(each.severity))),
            severity=max((each.severity for each in same), key=SEVERITIES.index),
            category=max((each.category for each in same), key=CATEGORIES.index),
            reason="\n".join(dict.fromkeys(each.reason for each in same)),
            found_by=list(dict.fromkeys(engine for each in same for engine in each.found_by)),
        )
        for same in places.values()
    ]
    return sorted(joined, key=lambda each: (-SEVERITIES.index(each.severity), each.file, each.line or 0))
