"""Watching a race: as a live table and a line for each check, or as JSON."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
from rich import box
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from .._errors import TackroomError
from .._events import Check, Event, Notice, Result, Retry, TextDelta, ThinkingDelta, ToolCall, to_json
from .._session.entrant import RaceEntry
from .._session.race import Race
from .._transcript import Failed
from .._workspace.applying import listed
from ..terminal import _lines
from ..terminal._terminal import console_on
from ..terminal._text import one_line
from ._history import SHORT_ID, print_json

_OUTCOMES = {"passed": ("✓", "green"), "failed": ("✗", "red"), "error": ("✗", "red"), "stopped": ("■", "dim")}


class RaceView:
    """All of it goes to stderr. The table of what each entry is doing is shown only on a terminal."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = [one_line(name) for name in names]
        self._doing = [Text("Starting", "dim") for _ in names]
        self._ended: dict[int, tuple[RaceEntry[Any], float]] = {}
        self._began, self._spinner = time.monotonic(), Spinner("dots", style="cyan")
        self._console = console_on(2)
        self._live = Live(
            console=self._console, get_renderable=self._now, transient=True, refresh_per_second=8, redirect_stdout=False
        )

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._live.stop()
        if kind and not issubclass(kind, TackroomError) and self._ended:  # It was interrupted.
            self._compare({position: entry for position, (entry, _) in sorted(self._ended.items())})

    def show(self, position: int, news: Event | RaceEntry[Any]) -> None:
        match news:
            case RaceEntry():
                self._ended[position] = news, time.monotonic() - self._began
                if news.outcome == "error":
                    self._say(position, Text(one_line(str(news.error)), "red"))
            case Check():
                self._say(position, _lines.check(news)[0])
                self._doing[position] = Text("Checking" if news.passed else "Sent back", "dim")
            case Notice(level="warning"):
                self._say(position, Text(one_line(news.text), "yellow"))
            case Notice() if position in self._ended:
                self._say(position, Text(one_line(news.text)))
            case Notice():
                self._doing[position] = Text(one_line(news.text))
            case ToolCall():
                briefly = msgspec.structs.replace(news, paths=[Path(path).name for path in news.paths])
                self._doing[position] = _lines.tool(briefly, Path(), ("", ""))[1:]
            case TextDelta() | ThinkingDelta() | Retry():
                doing = {TextDelta: "Writing", ThinkingDelta: "Thinking", Retry: "Waiting for its model"}[type(news)]
                self._doing[position] = Text(doing, "dim")

    def won(self, race: Race[Any], *, applied: bool) -> None:
        position = next(at for at, entry in enumerate(race.entries) if entry.result is race.winner)
        self._compare(dict(enumerate(race.entries)), position)
        files = race.winner.changed_files or []
        if not files:
            what = "It passed without changing anything."
        elif applied:
            what = f"Applied its changes to {one_line(listed(files))}."
            what += "\n`tackroom undo` takes them back." * bool(race.entries[position].conversation)
        else:
            what = "Nothing was applied."
        self._console.print(Text.assemble((f"{self._names[position]} won.", "bold green"), f" {what}"), end="\n\n")

    def failed(self, error: TackroomError) -> None:
        if any(entry.result for entry in error.entries):
            self._compare(dict(enumerate(error.entries)))

    def _say(self, position: int, line: Text) -> None:
        name = self._names[position].ljust(max(map(len, self._names)))
        self._console.print(Text.assemble((name, "cyan"), "  ", line), soft_wrap=True)

    def _now(self) -> Table:
        table, running = Table.grid(padding=(0, 1), expand=True), time.monotonic() - self._began
        for ratio in (None, None, None, 1):
            table.add_column(no_wrap=True, overflow="ellipsis", ratio=ratio)
        table.add_row()
        for position, name in enumerate(self._names):
            entry, took = self._ended.get(position, (None, running))
            mark = Text(*_OUTCOMES[entry.outcome]) if entry else self._spinner
            doing = Text(entry.outcome, _OUTCOMES[entry.outcome][1]) if entry else self._doing[position]
            table.add_row(mark, Text(name, "cyan"), Text(f"{_lines.seconds(took):>7} ", "dim"), doing)
        return table

    def _compare(self, entries: dict[int, RaceEntry[Any]], winner: int | None = None) -> None:
        is_kept = any(entry.conversation for entry in entries.values())
        table = Table("Entry", "Outcome", "Checks", "Diff", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for title in ("Time", "Tokens", "Cost"):
            table.add_column(title, justify="right")
        if is_kept:
            table.add_column("Id", no_wrap=True)
        for position, entry in entries.items():
            outcome = (
                Text("won", "bold green") if position == winner else Text(entry.outcome, _OUTCOMES[entry.outcome][1])
            )
            figures = _figures(entry.result) if entry.result else [Text()] * 5
            kept = [Text((entry.conversation or "")[:SHORT_ID], "dim")] * is_kept
            table.add_row(Text(self._names[position], "cyan"), outcome, *figures, *kept)
        self._console.print(table)
        if is_kept:
            hint = "`tackroom sessions show --diff ID` has each entry's work, and `tackroom undo --redo ID` applies it."
            self._console.print(Text(hint, "dim"))


class RaceLines:
    """Each event with the position of its `entry`, an `entry` line as each ends, and then `race` or `error`."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def show(self, position: int, news: Event | RaceEntry[Any]) -> None:
        fields = (
            {"type": "entry"} | _as_json(news) if isinstance(news, RaceEntry) else msgspec.json.decode(to_json(news))
        )
        print_json(fields | {"entry": position})

    def won(self, race: Race[Any], *, applied: bool) -> None:
        position = next(at for at, entry in enumerate(race.entries) if entry.result is race.winner)
        print_json({"type": "race", "winner": position, "applied": applied, "entries": [*map(_as_json, race.entries)]})

    def failed(self, error: TackroomError) -> None:
        print_json(msgspec.json.decode(to_json(Failed.of(error))) | {"entries": [*map(_as_json, error.entries)]})


def _as_json(entry: RaceEntry[Any]) -> dict[str, Any]:
    error = entry.error and msgspec.structs.replace(Failed.of(entry.error), partial=None)
    return msgspec.structs.asdict(entry) | {"error": error}


def _figures(result: Result[Any]) -> list[Text]:
    checks = Text.assemble(*(_OUTCOMES["passed" if each.passed else "failed"] for each in result.checks[-10:]))
    signs, count = [sign for sign, _, _ in _lines.diff_rows(result.diff or "")], len(result.changed_files or ())
    diff = Text.assemble(
        f"{count:,} {'file' if count == 1 else 'files'} ",
        (f"+{signs.count('+'):,}", "green"),
        (f" -{signs.count('-'):,}", "red"),
    )
    usage = result.usage
    tokens, cost = (usage.input_tokens or 0) + (usage.output_tokens or 0), usage.cost_usd
    spent = (f"{tokens:,}" if tokens else "", f"${cost:.{2 if cost >= 0.1 else 4}f}" if cost else "")
    return [checks, diff if count else Text("none", "dim"), Text(_lines.seconds(result.duration)), *map(Text, spent)]
