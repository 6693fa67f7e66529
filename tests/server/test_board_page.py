"""The board, its tasks and a team's runs in Chromium."""

import os

import pytest
from playwright.sync_api import expect

from tackroom._driver.diffs import unified_diff
from tackroom.board import Board, LineComment
from tackroom.board._ledger import Ledger, WorkLog
from tests.server.browser import MARKUP, Held, click, look, press, tab_to
from tests.team.project import Project

pytestmark = pytest.mark.slow

OLD = "def load(path):\n    return {}\n"
NEW = "def load(path):\n    text = path.read_text()\n    return parse(text)\n"
SQL = unified_diff("schema.sql", "SELECT 1;\n-- keep this\n", "SELECT 1;\n")


def talk(prompt, answer):
    return [{"type": "prompt", "text": prompt}, {"type": "text_delta", "text": answer}]


def confirm(page, verb):
    page.get_by_role("dialog").get_by_role("button", name=verb, exact=True).click()


def test_a_person_alone_adds_edits_finds_moves_and_finishes_tasks(serve, tab):
    server = serve("--pool", "0")
    page = tab(server, "/board")
    expect(page.get_by_text("No tasks yet")).to_be_visible()
    tab_to(page, page.get_by_text("New task"))
    page.keyboard.press("Enter")
    expect(page.get_by_label("Title")).to_be_focused()
    page.keyboard.type("Parse the config")
    page.keyboard.press("Tab")
    page.keyboard.type("TOML,\nwith a BOM")
    page.get_by_label("Labels").fill("core, parser")
    look(page, "new-task")
    press(page, "Add")
    expect(page.locator("#lane-todo")).to_contain_text("Parse the config")

    with Board(server.board) as board:
        lead = board.member("lead")
        assert (board.task(1).description, board.task(1).labels) == ("TOML,\nwith a BOM", ("core", "parser"))
        blocked = lead.add("Use the config in the server", after=[1], priority="high")
        hostile = lead.add(MARKUP, description=MARKUP, labels=[MARKUP[:60]])
        expect(page.locator(f"#task-{hostile.id} .title")).to_have_text(MARKUP)
        card = page.locator(f"#task-{blocked.id}")
        expect(card).to_contain_text("Waits for #1 Parse the config")
        assert page.locator("#kanban").evaluate("(kanban) => kanban.scrollWidth <= kanban.clientWidth")

        card.drag_to(page.locator("#lane-in_progress"))
        expect(page.get_by_role("alert")).to_contain_text("blocked")
        page.locator(f"#task-{hostile.id}").drag_to(page.locator("#lane-backlog"))
        expect(page.locator("#lane-backlog .card")).to_have_count(1)
        card.press("Shift+ArrowUp")
        expect(page.locator("#lane-todo .card").first).to_contain_text("Use the config")
        page.keyboard.press("Shift+ArrowLeft")
        expect(page.locator("#lane-backlog .card")).to_have_count(2)
        page.keyboard.press("6")
        page.evaluate("""() => {  // The next question opens before the browser has said that this one is closed.
            document.querySelector("dialog button:not([value=yes])").click();
            document.getElementById("task-1").dispatchEvent(new KeyboardEvent("keydown", { key: "5", bubbles: true }));
        }""")
        confirm(page, "Finish")
        expect(page.locator("#lane-done .card")).to_have_count(1)
        assert (board.task(blocked.id).column, board.reviews(1)[0].verdict) == ("backlog", "finished")

        with board.atomic():
            for number in range(160):
                lead.add(f"Chore {number}", labels=["chore"])
                board.member("bot").send("lead", f"Note {number}")
        for count in (150, 160):
            page.get_by_role("link", name="Show more").click()
            expect(page.locator("#lane-todo .card")).to_have_count(count)
        page.get_by_label("Search the tasks").fill("CONFIG")
        expect(page.locator(".card")).to_have_count(2)
        for priority in ("urgent", "high"):
            page.get_by_label("Filter by priority").press("ArrowDown")
            expect(page.locator("#filter [selected]")).to_have_text(priority)
        expect(page.locator(".card")).to_have_count(1)
        page.reload()
        click(page.locator(".card"))

        page.get_by_label("Move to").select_option("cancelled")
        page.get_by_text("Edit", exact=True).click()
        page.get_by_label("Title").fill("Use it everywhere")
        lead.update(blocked.id, description="Written in another tab")
        lead.move(blocked.id, "todo")
        expect(page.get_by_label("Description")).to_have_value("Written in another tab")
        page.get_by_label("Owner").fill("builder")
        page.get_by_label("After tasks").fill("#1, 3")
        press(page, "Save")
        expect(page.get_by_role("heading", level=1)).to_have_text("Use it everywhere")
        expect(page.get_by_label("Move to")).to_have_value("cancelled")
        task = board.task(blocked.id)
        assert (task.description, task.owner, task.after) == ("Written in another tab", "builder", (1, 3))

        # An edit changes only what was edited, whatever was saved before.
        lead.update(blocked.id, labels=["red, flaky"])
        expect(page.locator(".facts")).to_contain_text("flaky")
        page.get_by_text("Edit", exact=True).click()
        page.get_by_label("Priority").select_option("low")
        slow = Held(page, f"**/board/{blocked.id}")
        press(page, "Save")
        expect(page.get_by_label("Priority")).to_be_hidden()
        slow.release()
        expect(page.locator(".facts")).to_contain_text("low", use_inner_text=True)
        page.get_by_text("Edit", exact=True).click()
        expect(page.get_by_label("Priority")).to_have_value("low")
        page.get_by_label("Title").fill("Use it")
        press(page, "Save")
        expect(page.get_by_role("heading", level=1)).to_have_text("Use it")
        assert (board.task(blocked.id).priority, board.task(blocked.id).labels) == ("low", ("red, flaky",))

        other = board.member("bot")
        other.move(hostile.id, "in_progress")
        other.submit(hostile.id, commit="c" * 40)
        page.goto(f"{server.url}/board/{hostile.id}")
        press(page, "Approve")
        press(page, "Move to Done")
        expect(page.locator("#column")).to_have_text("Done")

        page.get_by_role("link", name="Inbox").click()
        for count in (100, 150, 160):
            page.get_by_role("link", name="Show more").click()
            expect(page.locator(".unread")).to_have_count(count)
        press(page, "Mark all read")
        expect(page.get_by_text("Nothing needs you")).to_be_visible()


def test_a_review_with_comments_on_lines_and_a_commit_that_comes_meanwhile(server, tab):
    with Board(server.board) as board:
        task = board.member("lead").add("Parse the config", description="Read **TOML**, with a BOM or without.")
        ledger = Ledger(board, "worker")
        ledger.join("host", os.getpid(), 600, [])
        log = WorkLog(ledger, "builder", ledger.claim("builder"))
        log.record_transcript(talk("Do the task", "Parsed."))
        log.record_check("0" * 40, False, "pytest -q", 1, "1 failed", 1.0)
        log.record_check("a" * 40, False, "pytest -q", 0, "3 passed", 1.0)
        log.submit("a" * 40, unified_diff("config.py", OLD, NEW) + SQL, needs_person=True)
        WorkLog(ledger, "judge", board.attempts()[0]).record_transcript(talk("Review it", "Sound."))
        log.note(stage="waiting for a person")

        page = tab(server, "/inbox")
        click(page.get_by_role("link", name="Parse the config"))
        expect(page.locator(".round > summary")).to_contain_text(["Round 2", "Round 1"])
        expect(page.locator(".round[open]")).to_contain_text("Round 2")
        expect(page.locator(".diff-list li")).to_contain_text(["config.py", "schema.sql"])
        expect(page.locator(".removed").last).to_have_text("-- keep this")
        expect(page.locator(".speaker")).to_have_text(["To builder", "builder", "To judge", "judge"])

        tab_to(page, page.get_by_label("Comment on line 1").first)
        for key in ("ArrowDown", "ArrowDown", "Enter"):
            page.keyboard.press(key)
        page.keyboard.type("Mind the BOM")
        page.get_by_label("Comment on removed line 2").last.click()
        page.keyboard.type("Keep it")
        page.get_by_label("Review", exact=True).fill("Nearly")
        look(page, "review")
        page.reload()
        expect(page.locator("#pending")).to_have_text("With 2 comments on lines")

        log.submit("b" * 40, unified_diff("config.py", OLD, f"import tomllib\n{NEW}"), needs_person=True)
        expect(page.locator(".outdated")).to_be_visible()
        press(page, "Approve")
        expect(page.get_by_role("alert")).to_contain_text("under review, not")
        assert board.task(task.id).approved_by is None
        page.get_by_role("alert").click()
        press(page, "Show the new version")
        expect(page.get_by_label("Your comment on config.py, line 3")).to_have_value("Mind the BOM")
        expect(page.locator("#adrift")).to_contain_text("-- keep this")
        press(page, "Request changes")
        expect(page.locator("#column")).to_have_text("In progress")
        [review] = board.reviews(task.id)
        assert (review.commit, review.text, review.by_person) == ("b" * 40, "Nearly", True)
        assert review.comments == (
            LineComment("config.py", 3, "Mind the BOM", code="    text = path.read_text()"),
            LineComment("schema.sql", 2, "Keep it", removed=True, code="-- keep this"),
        )
        expect(page.locator(".remark")).to_have_count(2)
        assert page.locator(".draft, .rescued").count() == 0

        log.note(worktree="/data/task-1")
        edit = {
            "paths": ["/data/task-1/a.py", "/data/task-10/b.py"],
            "diff": unified_diff("/data/task-1/a.py", "", "a"),
        }
        asked = log.ask("permission", "Write a.py", edit)
        expect(page.locator(".ask > .paths")).to_have_text("a.py, /data/task-10/b.py")
        page.get_by_role("link", name="Inbox").click()
        expect(page).to_have_title("(1) Inbox · Tackroom")
        assert "a.py" in page.locator(".ask").inner_text() and "/task-1/" not in page.locator(".ask").inner_text()

        log.withdraw(asked)
        log.end("gave_up", "The parser is missing.")
        expect(page.locator(".problem")).to_have_text("The parser is missing.")
        press(page, "Try again")
        expect(page.get_by_text("Nothing needs you")).to_be_visible()
        assert board.task(task.id).column == "todo"


def test_a_team_is_run_stopped_and_reviewed_from_the_page(serve, tab, tmp_path):
    project = Project(tmp_path, str(tmp_path / "board.db"))
    project.repo = project.repo.rename(tmp_path / "shop")
    plan = """if once planned; then echo "I will not." >&2; exit 1; fi
        echo '{"tasks": [{"title": "Add feet", "description": "To metres"}]}'"""
    members = {"planner": project.member("plan", plan), "builder": project.member("build", "gate turn; touch feet")}
    project.team(human_review=True, checks=["test -e feet"], members=members)
    server = serve("--team", str(tmp_path / "team.toml"), "--pool", "0")
    page = tab(server, "/board")
    run, goal = page.locator("#run"), page.get_by_label("Goal")

    def start(text):
        page.get_by_text("Run the team").click()
        goal.fill(text)
        press(page, "Start")
        expect(goal).to_be_hidden()

    start("Convert units")
    expect(run.locator(".problem")).to_contain_text("Planning failed")
    start("Convert units.\n\nStart with feet.")
    project.reached("turn")
    expect(page.locator("#task-1 .doing")).to_have_text("building")
    expect(run.locator(".members")).to_contain_text("#1: building")
    look(page, "board")
    page.locator("#task-1").press("6")
    expect(page.get_by_role("dialog")).to_contain_text("A team is at work")
    confirm(page, "Go back")

    press(page, "Stop the team")
    confirm(page, "Stop the team")
    expect(page.locator("#run-status")).to_have_text("Stopped")
    expect(page.locator("#task-1")).to_contain_text("paused")
    assert page.locator("main .spinner, #stop-run").count() == 0
    click(page.get_by_role("link", name="See the planning"))
    expect(page.locator("#transcript .code")).to_contain_text('"title": "Add feet"')
    assert "I will not" not in page.locator("main").inner_text() and project.board.runs()[1].goal.count("\n") == 2
    look(page, "run")

    page.go_back()
    start("")
    expect(page).to_have_title("(1) Board · Tackroom")
    assert project.merges() == []
    click(page.locator("#task-1"))
    press(page, "Approve")
    expect(page.locator("#column")).to_have_text("Done")
    page.go_back()
    expect(run).to_contain_text("1 of 1 task done, on the branch tackroom/team")
    assert project.files() == ["README.md", "feet"]
    project.close()
