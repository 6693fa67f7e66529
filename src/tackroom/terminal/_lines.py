"""How tool calls, diffs, plans and usage look. All text goes in as `Text`, which rich never reads as markup."""

import os
import re
from pathlib import Path

from rich.text import Text

from .._agents.quota import in_words
from .._events import Check, PermissionRequest, Plan, Quota, Result, ToolCall, ToolResult, Usage
from .._transcript import Undone
from ._text import one_line, printable, spelled_out

MOST_DIFF_LINES, MOST_OUTPUT_LINES, MOST_CHECK_LINES = 40, 4, 10
NEARLY_SPENT = 0.9

_LABELS = {"mcp": "Tool", "subagent": "Agent", "other": "Tool", "shell": "Run"}
_MARKS = {"completed": ("✓", "green"), "failed": ("✗", "red"), "denied": ("✗", "yellow"), "cancelled": ("■", "dim")}
_STEPS = {"completed": ("✓", "dim"), "in_progress": ("▸", "bold"), "pending": ("○", "")}


def clipped(*parts: str | Text | tuple[str, str]) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def relative(path: str, cwd: Path) -> str:
    return path.removeprefix(os.path.join(cwd, ""))


def subject(call: ToolCall | PermissionRequest, cwd: Path) -> str:
    """What the call is about, in the same words whichever agent makes it."""
    command = call.command if isinstance(call, PermissionRequest) else call.input.get("command")
    if call.kind == "shell" and isinstance(command, str):
        return command
    if call.kind in ("read", "edit") and call.paths:
        return ", ".join(relative(path, cwd) for path in call.paths)
    detail = call.input.get({"search": "pattern", "fetch": "url"}.get(call.kind, ""))
    if isinstance(detail, str):
        return detail
    return call.name if call.kind == "mcp" and call.name else call.title or call.name


def tool(call: ToolCall, cwd: Path, mark: tuple[str, str]) -> Text:
    label = _LABELS.get(call.kind, call.kind.title())
    return clipped("  " if call.parent_id else "", mark, " ", (label, "bold"), " ", one_line(subject(call, cwd)[:2000]))


def finished(call: ToolCall, result: ToolResult, cwd: Path) -> Text:
    line = tool(call, cwd, _MARKS[result.status])
    if result.status != "completed":
        line.append(f"  {'refused' if result.status == 'denied' else result.status}", _MARKS[result.status][1])
    elif result.diff:
        signs = [sign for sign, _, _ in diff_rows(result.diff)]
        line.append(f"  +{signs.count('+')}", "green").append(f" -{signs.count('-')}", "red")
    return line


def check(event: Check) -> list[Text]:
    mark = _MARKS["completed" if event.passed else "failed"]
    line = clipped(mark, " ", ("Check", "bold"), " ", one_line(event.command[:2000]))
    if not event.passed:
        line.append("  timed out" if event.exit_code is None else "  failed", mark[1])
    line.append(f"  {seconds(event.duration)}", "dim")
    return [line] if event.passed else [line, *output(event.output, MOST_CHECK_LINES)]


def undone(entry: Undone) -> str:
    if not entry.files:
        return f"The files of turn {entry.turn} were like that already."
    did = "Put back" if entry.redo else "Took back"
    more = f" and {len(entry.files) - 10:,} more" if len(entry.files) > 10 else ""
    return one_line(f"{did} the changes of turn {entry.turn} to {', '.join(entry.files[:10])}{more}.")


def output(text: str, most: int = MOST_OUTPUT_LINES) -> list[Text]:
    """The end of a tool's output, which is where its verdict is."""
    lines = text.strip().split("\n")
    most += len(lines) == most + 1  # One line takes no more room than saying that it is left out.
    shown = [printable(line.rstrip("\r").rpartition("\r")[2][:2000]) for line in lines[-most:]]
    hidden = [f"… {len(lines) - len(shown):,} earlier lines"] if len(lines) > len(shown) else []
    return [clipped((f"  │ {line}", "dim")) for line in hidden + shown] if text.strip() else []


def diff_rows(diff: str) -> list[tuple[str, int | None, str]]:
    """Each row's sign, line number and text. The sign of a file's name is "f", and that of a gap is "@"."""
    rows: list[tuple[str, int | None, str]] = []
    old = new = old_left = new_left = 0
    for line in diff.removesuffix("\n").split("\n"):
        line = line.removesuffix("\r")
        if hunk := re.match(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@", line):
            old, old_left, new, new_left = (int(number or 1) for number in hunk.groups())
            rows += [("@", None, "⋮")] if rows and rows[-1][0] != "f" else []
        elif old_left <= 0 and new_left <= 0 and line.startswith(("--- ", "+++ ", "diff ", "index ", "Index:", "===")):
            rows += [("f", None, line[4:])] if line.startswith("+++ ") else []
        elif not line.startswith("\\"):
            sign, text = (line[0], line[1:]) if line[:1] in ("+", "-", " ") else (" ", line)
            rows.append((sign, (old if sign == "-" else new) or None, text))
            old, old_left = (old + bool(old), old_left - 1) if sign != "+" else (old, old_left)
            new, new_left = (new + bool(new), new_left - 1) if sign != "-" else (new, new_left)
    return rows


def diff(text: str, cwd: Path, most: int | None = MOST_DIFF_LINES) -> list[Text]:
    rows = diff_rows(text)
    if sum(sign == "f" for sign, _, _ in rows) == 1:  # The line above names the file.
        rows = [row for row in rows if row[0] != "f"]
    width = max((len(str(number or "")) for _, number, _ in rows), default=0)
    lines = []
    for sign, number, row in rows if len(rows) - 1 == most else rows[:most]:
        if sign == "f":
            lines.append(Text(f"  {spelled_out(relative(row, cwd))}", "bold"))
        else:
            style = {"+": "green", "-": "red"}.get(sign, "dim")
            body = f"{sign.replace('@', ' ')} {spelled_out(row).expandtabs(4)}"
            lines.append(Text.assemble((f"  {number or '':>{width}} ", "dim"), (body, style), overflow="fold"))
    if len(rows) > len(lines):
        lines.append(Text(f"  … {len(rows) - len(lines):,} more lines", "dim"))
    return lines


def plan(event: Plan) -> list[Text]:
    steps = [(_STEPS[step.status], one_line(step.text)) for step in event.steps]
    return [clipped(("≡ ", "cyan"), ("Plan", "bold")), *(clipped((f"  {m} {text}", s)) for (m, s), text in steps)]


def seconds(duration: float) -> str:
    return f"{duration:.1f}s" if duration < 60 else f"{int(duration) // 60}m {int(duration) % 60:02}s"


def quota(limit: Quota) -> Text:
    """For the end of the summary."""
    used = one_line(f"{limit.window} quota {limit.used:.0%}")
    if limit.used < NEARLY_SPENT:
        return Text(f" · {used}", "dim")
    return Text.assemble(
        (" · ", "dim"), (used + (f", resets {in_words(limit.reset_at)}" if limit.reset_at else ""), "yellow")
    )


def used(usage: Usage) -> str:
    facts = []
    if usage.input_tokens:
        facts.append(
            f"{usage.input_tokens:,} in" + (f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else "")
        )
    if usage.output_tokens:
        facts.append(f"{usage.output_tokens:,} out")
    if usage.cost_usd:
        facts.append(f"${usage.cost_usd:.{2 if usage.cost_usd >= 0.1 else 4}f}")
    return " · ".join(facts)


def summary(result: Result[object]) -> Text:
    count = len(result.changed_files or ())
    changed = f"{count:,} {'file' if count == 1 else 'files'} changed" if count else ""
    facts = [result.agent, result.model, seconds(result.duration), used(result.usage), changed]
    return Text(one_line(" · ".join(filter(None, facts))), "dim")
