"""A review as text, as SARIF 2.1.0 and as GitHub's workflow commands."""

import textwrap
from importlib.metadata import version
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from ..terminal._text import one_line, printable

if TYPE_CHECKING:
    from ..llm import Finding, Review

_COLOURS = {"low": "cyan", "medium": "yellow", "high": "red", "critical": "magenta"}
_SARIF_LEVELS = {"low": "note", "medium": "warning", "high": "error", "critical": "error"}
_GITHUB_LEVELS = _SARIF_LEVELS | {"low": "notice"}


def as_text(review: "Review", *, name_engines: bool) -> str:
    def shown(finding: "Finding") -> str:
        place = one_line(finding.file) + (f":{finding.line}" if finding.line else "")
        severity = click.style(finding.severity, fg=_COLOURS[finding.severity], bold=True)
        who = f"  ({one_line(', '.join(finding.found_by))})" if name_engines else ""
        return (
            f"{click.style(place, bold=True)}: {severity}{who}\n{textwrap.indent(printable(finding.reason), '  | ')}\n"
        )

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
            each.reason,
            file=each.file,
            line=each.line,
            title=f"{each.severity} ({', '.join(each.found_by)})",
        )
        for each in review.findings
    ]
    gaps = [command("error", gap.reason, file=gap.file, title="Not reviewed") for gap in review.gaps]
    return "\n".join(findings + gaps)


def as_sarif(review: "Review") -> dict[str, Any]:
    def locations(file: str, line: int | None = None) -> list[dict[str, Any]]:
        region = {"region": {"startLine": line}} if line else {}
        return [{"physicalLocation": {"artifactLocation": {"uri": quote(file)}, **region}}]

    rules = [
        {"id": severity, "shortDescription": {"text": f"A review finding of {severity} severity"}}
        for severity in _SARIF_LEVELS
    ]
    results = [
        {
            "ruleId": each.severity,
            "level": _SARIF_LEVELS[each.severity],
            "message": {"text": each.reason or each.severity},
            "locations": locations(each.file, each.line),
            "properties": {"foundBy": each.found_by},
        }
        for each in review.findings
    ]
    gaps = [
        {"level": "error", "message": {"text": f"Not reviewed: {gap.reason}"}, "locations": locations(gap.file)}
        for gap in review.gaps
    ]
    run = {
        "tool": {"driver": {"name": "tackroom", "version": version("tackroom"), "rules": rules}},
        "invocations": [{"executionSuccessful": review.complete, "toolExecutionNotifications": gaps}],
        "results": results,
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
