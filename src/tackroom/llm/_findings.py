"""What a review reports."""

from collections.abc import Iterable
from typing import Literal, TypeAlias, get_args

from msgspec import Struct

from .._events import Usage

Severity: TypeAlias = Literal["low", "medium", "high", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)


class Finding(Struct, frozen=True):
    """`line` counts in the new version of the file. It is `None` if the model named a line that it cannot have meant.

    That is one that the diff does not show, or in a file outside the diff, one past its end.
    """

    file: str
    line: int | None
    severity: Severity
    reason: str
    found_by: list[str]


class Gap(Struct, frozen=True):
    """A file that `engine` did not review, or not all of it. With no engine, none of them did."""

    file: str
    reason: str
    engine: str | None = None


class Review(Struct, frozen=True):
    """`findings` come with the most severe first. Those that name a file which does not exist are in `discarded`."""

    findings: list[Finding]
    complete: bool
    gaps: list[Gap] = []
    discarded: list[Finding] = []
    binary_files: list[str] = []
    usage: Usage = Usage()


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Findings on one line become one, with the highest severity and every reason."""
    places: dict[object, list[Finding]] = {}
    for finding in findings:
        places.setdefault((finding.file, finding.line or finding.reason), []).append(finding)
    joined = [
        Finding(
            same[0].file,
            same[0].line,
            max((each.severity for each in same), key=SEVERITIES.index),
            "\n".join(dict.fromkeys(each.reason for each in same)),
            list(dict.fromkeys(engine for each in same for engine in each.found_by)),
        )
        for same in places.values()
    ]
    return sorted(joined, key=lambda each: (-SEVERITIES.index(each.severity), each.file, each.line or 0))
