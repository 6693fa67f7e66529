"""A review as SARIF 2.1.0, with what GitHub's code scanning needs to follow an alert from one run to the next."""

import re
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from ._findings import Category, Finding, Review, merged, why_discarded

_LEVELS = {"low": "note", "medium": "warning", "high": "error", "critical": "error"}
_CAUTION = "A language model found this, and it can be wrong. Dismiss the alert if the code shows that it is."
#: The name, the summary, the description and the advice. An alert belongs to its rule, so there is none for a severity,
#: which a model judges anew in each run.
_RULES: dict[Category, tuple[str, str, str, str]] = {
    "bug": (
        "IntroducedDefect",
        "The change introduces a defect.",
        "The change causes wrong behaviour, lost data or a race, or leaves an error unhandled.",
        "Reproduce the case that the message describes in a test, and then correct the code.",
    ),
    "security": (
        "IntroducedVulnerability",
        "The change opens a security hole.",
        "The change lets someone read, alter or run what they should not, or exposes a secret.",
        "Trace the input that the message names to where it is used, and close the way. Replace any exposed secret.",
    ),
    "guideline": (
        "BrokenGuideline",
        "The change breaks a guideline of the project.",
        "The change goes against a rule in the project's guidelines, such as its REVIEW.md or AGENTS.md.",
        "Follow the rule that the message names, or alter the rule in a change of its own.",
    ),
}
_WINDOW = 100


def fingerprint(lines: list[str], line: int) -> str:
    """GitHub's `primaryLocationLineHash`. Its uploader works the same one out, and warns of any other.

    That is a hash of the 100 UTF-16 units from the line's start, without blanks, and then how many lines have had it.
    """
    packed = [each.replace(" ", "").replace("\t", "").encode("utf-16-le", "replace") for each in lines]
    text = b"\n\0".join(packed) + b"\xff\xff" + bytes(2 * _WINDOW)
    windows, start = [], 0
    for each in packed[:line]:
        windows.append(text[start : start + 2 * _WINDOW])
        start += len(each) + 2
    value = 0
    for low, high in zip(windows[-1][::2], windows[-1][1::2], strict=True):
        value = (value * 37 + low + 256 * high) % 2**64
    return f"{value:x}:{windows.count(windows[-1])}"


def log(review: Review) -> dict[str, Any]:
    # GitHub shows no result without a line, and takes those with the same line for one.
    findings = merged(each if each.line else replace(each, line=1, end_line=1) for each in review.findings)
    notes = [_note("error", gap.file, f"Not reviewed: {gap.reason}") for gap in review.gaps]
    notes += [_note("note", file, f"Left out: {why}.") for file, why in review.left_out.items()]
    notes += [_note("note", file, "Left out: binary file.") for file in review.binary_files]
    notes += [{"level": "warning", "message": _message(why_discarded(each))} for each in review.discarded]
    run = {
        "tool": {"driver": {"name": "tackroom", "version": version("tackroom"), "rules": list(map(_rule, _RULES))}},
        "invocations": [{"executionSuccessful": review.complete, "toolExecutionNotifications": notes}],
        "results": list(map(_result, findings)),
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _rule(category: Category) -> dict[str, Any]:
    name, summary, description, advice = _RULES[category]
    return {
        "id": category,
        "name": name,
        "shortDescription": {"text": summary},
        "fullDescription": {"text": description},
        "help": {"text": f"{advice} {_CAUTION}", "markdown": f"{advice}\n\n*{_CAUTION}*"},
        "defaultConfiguration": {"level": "warning"},
        "properties": {"tags": [category], "precision": "medium"},
    }


def _result(finding: Finding) -> dict[str, Any]:
    artifact = {"uri": quote(finding.file)}
    region = {"startLine": finding.line, "startColumn": 1, "endLine": finding.end_line or finding.line}
    text, fixes = finding.reason or _RULES[finding.category][1], {}
    if finding.fix is not None:
        text += f"\n\nSuggested fix:\n{finding.fix}"  # GitHub does not show `fixes`.
        replacement = {"deletedRegion": region, "insertedContent": {"text": finding.fix}}
        change = {"artifactLocation": artifact, "replacements": [replacement]}
        fixes["fixes"] = [{"description": {"text": "Replace these lines."}, "artifactChanges": [change]}]
    return {
        "ruleId": finding.category,
        "ruleIndex": list(_RULES).index(finding.category),
        "level": _LEVELS[finding.severity],
        "message": _message(text),
        "locations": [{"physicalLocation": {"artifactLocation": artifact, "region": region}}],
        "partialFingerprints": {"primaryLocationLineHash": finding.fingerprint},
        **fixes,
        "properties": {"severity": finding.severity, "foundBy": finding.found_by},
    }


def _note(level: str, file: str, text: str) -> dict[str, Any]:
    place = {"physicalLocation": {"artifactLocation": {"uri": quote(file)}}}
    return {"level": level, "message": _message(text), "locations": [place]}


def _message(text: str) -> dict[str, str]:
    """In SARIF even plain text has placeholders such as `{0}`, and links such as `[here](1)`."""
    if "](" in text:
        text = re.sub(r"[][\\]", r"\\\g<0>", text)
    return {"text": text.replace("{", "{{").replace("}", "}}")}
