"""The web page in Chromium. Set TACKROOM_SCREENSHOTS to a folder to keep pictures of it."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tackroom.board import Board
from tackroom.board._ledger import Ledger, WorkLog
from tackroom.testing import Edit, Hold, Read, Say, Shell, Stall, Think

pytestmark = pytest.mark.slow

PICTURES = os.environ.get("TACKROOM_SCREENSHOTS")
MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)</script>'
DIFF = "--- a/config.py\n+++ b/config.py\n@@ -1,2 +1,2 @@\n def load(path):\n-    return {}\n+    return parse(path)\n"
expect.set_options(timeout=60_000)


@pytest.fixture
def page(server):
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        page = browser.new_page(viewport={"width": 1360, "height": 800})
        page.set_default_timeout(60_000)
        page.trouble = trouble = []
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(server.url) or trouble.append(request.url))
        page.goto(server.link)
        yield page
        browser.close()
    assert trouble == []


def look(page, name):
    """Nothing may stick out of a phone's width."""
    page.set_viewport_size({"width": 390, "height": 780})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    for scheme, size, suffix in (("light", None, "-phone"), ("dark", (1360, 800), "-dark"), ("light", None, "")):
        if size:
            page.set_viewport_size({"width": size[0], "height": size[1]})
        if PICTURES:
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(PICTURES, f"{name}{suffix}.png"))


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_label("Message").press("Enter")


def test_a_chat_with_an_approval_a_reload_and_a_stop(server, page):
    (server.repo / "prices.py").write_text("def total(prices, discount):\n    return sum(prices) - discount\n")
    server.fake.play(
        [
            Think("The test expects a percentage."),
            Say("I'll look at how the discount is applied.", more=True),
            Read("prices.py"),
            Edit("prices.py", "    return sum(prices) - discount", "    return sum(prices) * (1 - discount / 100)"),
            Shell("echo 3 passed"),
            Say("`total` treated the discount as an amount, ", more=True),
            Hold(),
            Say("but callers pass a **percentage**. It now scales the sum, and the tests pass."),
        ]
    )
    look(page, "new-chat")
    say(page, "Fix the failing test in prices.py")
    expect(page.locator(".ask .added")).to_contain_text("discount / 100")
    assert "/ 100" not in (server.repo / "prices.py").read_text()
    page.get_by_role("button", name="Allow").click()
    expect(page.locator(".ask")).to_contain_text("echo 3 passed")
    look(page, "approval")
    page.get_by_role("button", name="Allow").click()

    answer = page.locator(".prose").last
    expect(answer).to_contain_text("as an amount")
    page.reload()
    page.get_by_label("Message").fill("A draft")
    page.locator(".tool summary").first.click()
    server.fake.release()
    expect(page.locator(".usage")).to_be_visible()
    expect(answer.locator("strong")).to_have_text("percentage")
    assert answer.inner_text().count("as an amount") == 1
    expect(page.get_by_label("Message")).to_have_value("A draft")
    expect(page.locator(".tool").first).to_have_attribute("open", "")
    assert "/ 100" in (server.repo / "prices.py").read_text()
    look(page, "chat")

    hostile = f"{MARKUP} ![a picture](http://127.0.0.1:9/a.png) [a link](javascript:alert(3))"
    server.fake.play([Shell("touch refused"), Say(hostile, more=True), Stall()])
    say(page, MARKUP)
    page.get_by_label("Reason for denying").fill("Not now")
    page.get_by_label("Reason for denying").press("Enter")
    expect(answer).to_contain_text(MARKUP)
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".usage").last).to_contain_text("Cancelled")
    expect(page.locator(".prompt").last).to_have_text(MARKUP)
    assert page.locator("main img, main script, main a[href^=javascript]").count() == 0
    assert not (server.repo / "refused").exists()


def test_the_board_a_refused_drag_a_review_and_the_inbox(server, page):
    page.get_by_role("link", name="Board").click()
    expect(page.get_by_text("No tasks yet")).to_be_visible()
    look(page, "board-empty")
    page.get_by_label("Title of a new task").fill("Parse the config")
    page.get_by_role("button", name="Add").click()
    expect(page.locator("#lane-todo")).to_contain_text("Parse the config")

    with Board(server.board) as board:
        lead, builder = board.member("lead"), board.member("builder")
        blocked = lead.add("Use the config in the server", after=[1], priority="high")
        hostile = lead.add(MARKUP, description=MARKUP, labels=["docs"])
        expect(page.locator(f"#task-{hostile.id} .title")).to_have_text(MARKUP)

        page.locator(f"#task-{blocked.id}").drag_to(page.locator("#lane-in_progress"))
        expect(page.get_by_role("alert")).to_contain_text("blocked")
        assert board.task(blocked.id).column == "todo"
        page.locator(f"#task-{hostile.id}").drag_to(page.locator("#lane-backlog"))
        expect(page.locator("#lane-backlog .card")).to_have_count(1)
        page.locator(f"#task-{blocked.id}").press("Shift+ArrowUp")
        expect(page.locator("#lane-todo .card").first).to_contain_text("Use the config")
        page.keyboard.press("Shift+ArrowLeft")
        expect(page.locator("#lane-backlog .card")).to_have_count(2)

        builder.move(1, "in_progress")
        builder.submit(1, commit="9f2c41d07a", diff=DIFF)
        builder.send("lead", "The parser is ready for **review**.", task_id=1)
        ledger = Ledger(board, "worker")
        ledger.join("host", 1, 600, [])
        lead.add("Document the file format", priority="urgent")
        work_log = WorkLog(ledger, "writer", ledger.claim("writer"))
        request = work_log.ask("permission", "Run the link checker", {"command": "make linkcheck"})
        expect(page.locator("#lane-in_progress")).to_contain_text("writer")
        look(page, "board")

        page.get_by_role("link", name="Inbox").click()
        expect(page.locator(".ask")).to_contain_text("make linkcheck")
        look(page, "inbox")
        page.get_by_role("button", name="Allow").click()
        expect(page.locator(".ask")).to_have_count(0)
        assert work_log.request(request).status == "allowed"
        page.get_by_role("button", name="Mark all read").click()
        expect(page.locator(".unread")).to_have_count(0)

        page.get_by_role("link", name="#1 Parse the config").click()
        expect(page.locator(".diff .added")).to_contain_text("parse(path)")
        page.get_by_label("Comment").fill(MARKUP)
        page.get_by_role("button", name="Comment").click()
        expect(page.locator("article")).to_contain_text(MARKUP)
        look(page, "task")
        page.get_by_role("button", name="Approve").click()
        expect(page.locator("#approved")).to_contain_text("Approved by lead")
        assert board.reviews(1)[0].commit == "9f2c41d07a"

    page.get_by_role("link", name="Agents").click()
    expect(page.locator("#agent-codex")).to_contain_text("Not installed")
    look(page, "agents")
