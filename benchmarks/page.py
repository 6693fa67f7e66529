"""Whether the web page is slower on a chat or a board ten times the size.

The time is Chromium's: from the navigation to the end of the load, and from asking for an update after one change to
having it on the screen.
"""

import contextlib
import itertools
import os
import shutil
import statistics
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from playwright.sync_api import sync_playwright

from tackroom import TextDelta
from tackroom._events import to_json
from tackroom.board import Board
from tackroom.history._store import Row, Store
from tests.server.conftest import serving

from .board import fill
from .comparing import column, interleave, ratio, show
from .history import add

OPENED = "performance.getEntriesByType('navigation')[0].loadEventEnd"
UPDATED = """async (mark) => {
    const live = await import(new URL("live.js", document.scripts[0].src)), began = performance.now();
    await live.refresh();
    const { height } = document.body.getBoundingClientRect(), took = performance.now() - began;
    if (!height || !document.body.textContent.includes(mark)) throw new Error("The change is not shown.");
    return took;
}"""
marks = (f"Change {number}." for number in itertools.count())


def measure(page, address, change, calls=5):
    opening, updating = [], []
    for _ in range(calls):
        page.goto(address)
        opening.append(page.wait_for_function(OPENED).json_value())
        page.evaluate(UPDATED, "")
        change(mark := next(marks))
        updating.append(page.evaluate(UPDATED, mark))
    return {"Opening": statistics.median(opening), "One update of": statistics.median(updating)}


def contenders(stack, browser, scale):
    """A chat and a board of that size, on a server of their own."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
    server = stack.enter_context(serving(folder, "--pool", "0"))
    store = stack.enter_context(contextlib.closing(Store(folder / "chats.db")))
    board = stack.enter_context(Board(server.board))
    with store.writing():
        add(store, "long", server.repo, 200 * scale)
    fill(board, 1000 * scale)
    page = browser.new_page()
    # So that only the update that is timed takes place.
    page.add_init_script("window.EventSource = class { close() {} }")
    page.goto(server.link)

    def say(text):
        store.append("long", [Row(datetime.now(UTC), to_json(TextDelta(text)))])

    def retitle(text):
        board.member("lead").update(1, title=text)

    return (
        {f"{200 * scale:,} turns": lambda: measure(page, f"{server.url}/chat/long", say)},
        {f"{1000 * scale:,} tasks": lambda: measure(page, f"{server.url}/board", retitle)},
    )


def main(repeats=5):
    if not (program := shutil.which("chromium", path=f"{os.environ['PATH']}:{os.environ['TACKROOM_DEV_CACHE']}/bin")):
        return print("Skipped: Chromium is not installed.")
    with sync_playwright() as playwright, contextlib.ExitStack() as stack:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])
        sizes = [contenders(stack, browser, scale) for scale in (1, 10)]
        stack.callback(browser.close)
        for what, small, large in zip(("a chat", "the board"), *sizes, strict=True):
            results = interleave(small | large, repeats)
            for action in ("Opening", "One update of"):
                show(f"{action} {what}, ms", figures := column(results, action))
                ratio(figures, *large, *small, at_most=2)
    return None


if __name__ == "__main__":
    main()
