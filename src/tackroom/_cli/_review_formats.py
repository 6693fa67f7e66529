"""A review as text, and as GitHub's workflow commands."""

import textwrap
from typing import TYPE_CHECKING

import click

from ..terminal._text import one_line, printable

if TYPE_CHECKING:
    from ..llm import Finding, Review

_COLOURS = {"low": "cyan", "medium": "yellow", "high": "red", "critical": "magenta"}
_GITHUB_LEVELS = {"low": "notice", "medium": "warning", "high": "error", "critical": "error"}


def inert(text: str) -> str:
    """Safe for a CI log. GitHub's runner obeys `##[command]` anywhere in a line, and `::command::` at its start."""
    return printable(text).replace("##[", "## [").replace("::", "./::", text.lstrip().startswith("::"))


def as_text(review: "Review", *, name_engines: bool) -> str:
    def shown(finding: "Finding") -> str:
        lines = "-".join(map(str, dict.fromkeys(filter(None, (finding.line, finding.end_line)))))
        place = inert(one_line(finding.file)) + (f":{lines}" if lines else "")
        severity = click.style(finding.severity, fg=_COLOURS[finding.severity], bold=True)
        who = f"  ({one_line(', '.join(finding.found_by))})" if name_engines else ""
        reason = inert(textwrap.indent(printable(finding.reason), "  | "))
        text = f"{click.style(place, bold=True)}: {severity}{who}\n{reason}\n"
        if finding.fix is not None:
            fix = "\n".join(f"  + {line}" for line in finding.fix.split("\n"))
            text += f"  Suggested fix:\n{click.style(inert(fix), fg='green')}\n"
        return text

    count = len(review.findings)
    total = f"{count or 'No'} finding{'' if count == 1 else 's'}{'' if review.complete else ' in what was reviewed'}."
    return "\n".join([*map(shown, review.findings), total])


def as_github(review: "Review") -> str:
    def data(text: str) -> str:
        return printable(text).replace("%", "%25").replace("\n", "%0A")

    def command(level: str, message: str, **properties: object) -> str:
        escaped = {
            name: data(str(value)).replace(":", "%3A").replace(",", "%2C")
            for name, value in properties.items()
            if value
        }
        return f"::{level} {','.join(f'{name}={value}' for name, value in escaped.items())}::{data(message)}"

    findings = [
        command(
            _GITHUB_LEVELS[each.severity],
            each.reason + ("" if each.fix is None else f"\n\nSuggested fix:\n{each.fix}"),
            file=each.file,
            line=each.line,
            endLine=each.end_line != each.line and each.end_line,
            title=f"{each.severity} ({', '.join(each.found_by)})",
        )
        for each in review.findings
    ]
    gaps = [command("error", gap.reason, file=gap.file, title="Not reviewed") for gap in review.gaps]
    return "\n".join(findings + gaps)
