"""Whatever happens meanwhile, nothing typed is lost, and no click lands on what the person has not seen."""

import random
import signal
import socket
import subprocess

import pytest
from playwright.sync_api import expect

from tackroom._driver.diffs import unified_diff
from tackroom.board import Board
from tackroom.board._ledger import Ledger, WorkLog
from tackroom.testing import Hold, Pause, Say, Shell, Stall
from tests.server.browser import Held, press, say, tab_to

pytestmark = pytest.mark.slow


def chat(server):
    return server.session().replace("/api/sessions", "/chat")


def handed_in(board, builder, diff=""):
    task = board.member("ada").add("Parse the config")
    ledger = Ledger(board, builder)
    ledger.join("host", 1, 600, [])
    WorkLog(ledger, builder, ledger.claim(builder)).submit("a" * 40, diff, needs_person=True)
    return task


def test_a_double_click_allows_one_request_of_two(server, tab):
    with Board(server.board) as board:
        ledger = Ledger(board, "worker")
        ledger.join("host", 1, 600, [])
        log = WorkLog(ledger, "planner")
        first, second = (log.ask("permission", "Run it", {"command": command}) for command in ("ls", "rm -r data"))
        page = tab(server, "/inbox")
        box = page.get_by_role("button", name="Allow").first.bounding_box()
        page.mouse.move(box["x"] + 10, box["y"] + 10)
        for count in (1, 2):  # The second request slides under the pointer between the two.
            page.mouse.down(click_count=count)
            page.mouse.up(click_count=count)
            expect(page.locator(".ask")).to_have_count(1)
        assert page.get_by_role("button", name="Allow").bounding_box()["y"] == box["y"]
        page.evaluate("import(new URL('live.js', document.scripts[0].src)).then((live) => live.refresh())")
        assert [log.request(each).status for each in (first, second)] == ["allowed", "waiting"]

        # A single click, on a button that has only just come.
        page.evaluate("""document.addEventListener("updated", () => {
            const button = document.querySelector(".ask .primary");
            if (!document.querySelector(".ask")?.textContent.includes("shred")) return;
            button.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true, detail: 1 }));
        }, { passive: true })""")
        with board.atomic():
            log.withdraw(second)
            third = log.ask("permission", "Run it", {"command": "shred data"})
        expect(page.get_by_role("alert")).to_contain_text("nothing was done")
        assert log.request(third).status == "waiting"
        log.withdraw(third)


@pytest.mark.parametrize("script", ["drafts", "review"])
def test_no_control_shows_before_it_works(server, tab, script):
    with Board(server.board) as board:
        task = handed_in(board, script)
        page = tab(server, "/board")
        slow = Held(page, f"**/{script}.js")
        page.goto(f"{server.url}/board/{task.id}", wait_until="commit")
        slow.arrived()
        page.locator("#comment").wait_for(state="attached")
        assert page.locator("button, input, select, textarea").locator("visible=true").count() == 0
        slow.release()
        press(page, "Approve")
        expect(page.locator("#review")).to_have_count(0)
        assert board.task(task.id).approved_by
        board.member("ada").move(task.id, "cancelled")
    page.goto(server.url + chat(server))
    expect(page.get_by_label("Message")).to_be_focused()


def test_a_killed_workers_request_leaves_the_inbox_and_takes_no_answer(server, tab):
    with Board(server.board) as board, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        ledger = Ledger(board, "doomed")
        ledger.join(socket.gethostname(), process.pid, 600, [])
        request = WorkLog(ledger, "planner").ask("permission", "Run it", {"command": "ls"})
        page = tab(server, "/inbox")
        expect(page.locator(".ask")).to_have_count(1)
        process.kill()
        process.wait()
        expect(page.get_by_text("Nothing needs you")).to_be_visible()
        assert board.requests() == []
        assert "is gone" in server.post(f"/api/board/requests/{request}/answer", 409, allow=True)["error"]["message"]


def test_typing_and_selecting_go_on_through_updates_and_a_slow_send(server, tab):
    server.fake.play([Say("One. ", more=True), Hold(), *[Say("More. ", more=True)] * 200, Say("The end.")])
    page = tab(server, chat(server))
    message = page.get_by_label("Message")
    slow = Held(page, "**/turns")
    say(page, "First")
    slow.arrived()
    message.press("Enter")
    message.press_sequentially("Second")
    slow.release()
    expect(message).to_have_value("Second")
    expect(page.locator(".prompt")).to_have_count(1)

    expect(page.locator(".prose")).to_have_text("One.")
    server.fake.release()
    message.press_sequentially(" thoughts", delay=20)
    expect(page.locator(".usage")).to_be_visible()
    expect(message).to_have_value("Second thoughts")
    expect(message).to_be_focused()

    server.fake.play([Say("Keep this ", more=True), Hold(), Say("**and** that.")])
    message.press("Enter")
    expect(page.locator(".prose").last).to_have_text("Keep this")
    page.locator(".prose").last.get_by_text("Keep").dblclick(position={"x": 5, "y": 10})
    with page.expect_response(lambda response: "/chat/" in response.url and "that." in response.text()) as update:
        server.fake.release()
    expect(page.locator(".usage")).to_have_count(2)
    assert page.evaluate("getSelection().toString()").strip() == "Keep"
    assert "More." not in update.value.text()  # It carried nothing of the turn before.


def test_a_message_waits_for_the_one_before_and_comes_back_if_it_is_refused(server, tab):
    server.fake.play([Say("Yes"), Say("Begun", more=True), Hold(), Say(" and done")])
    page = tab(server, chat(server))
    message, slow = page.get_by_label("Message"), Held(page, "**/turns")
    say(page, "First")
    expect(page.locator(".usage")).to_be_visible()
    page.keyboard.type("Second\nThird\nFourth")
    slow.release()
    expect(page.locator(".prompt")).to_have_text(["First", "Second"])
    expect(page.locator(".rescued textarea")).to_have_value("Third")
    page.get_by_role("alert").click()
    message.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("A turn is running")
    expect(message).to_have_value("Fourth")
    server.fake.release()
    expect(page.locator(".usage")).to_have_count(2)


def test_leaving_during_a_send_neither_loses_it_nor_offers_it_as_a_draft(server, tab):
    server.fake.play([Say("Dropped")])
    path = chat(server)
    page = tab(server, path)
    slow = Held(page, "**/turns")
    say(page, "Drop the table")
    slow.arrived()
    page.reload()
    expect(page.locator(".rescued")).to_contain_text("may not have arrived")
    expect(page.locator(".rescued textarea")).to_have_value("Drop the table")
    expect(page.get_by_label("Message")).to_have_value("")
    press(page, "Discard")
    assert tab(server, path).locator(".rescued").count() == 0


def test_what_is_typed_as_a_chat_starts_or_a_task_is_added_stays_in_its_place(server, tab):
    server.fake.play([Say("Begun")])
    page = tab(server, "/chat")
    slow = Held(page, "**/turns")
    say(page, "First")
    page.keyboard.type("And then")
    slow.release()
    expect(page.get_by_text("Begun")).to_be_visible()
    expect(page.get_by_label("Message")).to_have_value("And then")
    expect(tab(server, "/chat").get_by_label("Message")).to_have_value("")

    page = tab(server, "/board")
    page.get_by_text("New task").click()
    slow = Held(page, "**/api/board/tasks")
    page.get_by_label("Title").fill("Oats")
    page.keyboard.type("\nHay\nStr")
    slow.release()
    expect(page.locator("#lane-todo .title")).to_have_text(["Oats", "Hay"])
    page.keyboard.type("aw\n")
    expect(page.locator("#lane-todo .title")).to_have_text(["Oats", "Hay", "Straw"])

    slow = Held(page, "**/move")
    page.locator("#lane-todo .card").first.focus()
    for key in ("Shift+ArrowDown", "Shift+ArrowDown"):
        page.keyboard.press(key)
    slow.release()
    expect(page.locator("#lane-todo .title")).to_have_text(["Hay", "Straw", "Oats"])
    with Board(server.board) as board:
        for task in board.tasks(column="todo"):
            board.member("lead").move(task.id, "cancelled")


def test_a_refused_answer_keeps_its_text_though_its_form_has_gone(server, tab):
    server.fake.play([Shell("true"), Say("Done")])
    path = chat(server)
    one, two, late = tab(server, path), tab(server, path), []
    two.route("**/answers", lambda route: late.append(route))
    say(one, "Go")
    reason = two.get_by_label("Reason for denying")
    tab_to(two, two.get_by_role("button", name="Deny"))
    reason.fill("Use the staging database")
    reason.press("Enter")
    press(one, "Allow")
    expect(two.locator(".usage")).to_be_visible()
    late[0].continue_()
    expect(two.locator(".rescued textarea")).to_have_value("Use the staging database")


def test_no_tab_takes_away_a_draft_of_another(server, tab):
    server.fake.play([Say("Heard")])
    path = chat(server)
    one, two = tab(server, path), tab(server, path)
    two.get_by_label("Message").fill("A long thought")
    say(one, "Go")
    expect(one.locator(".usage")).to_be_visible()
    two.goto("about:blank")
    expect(tab(server, path).get_by_label("Message")).to_have_value("A long thought")

    with Board(server.board) as board:
        task = handed_in(board, "writer", unified_diff("a.py", "", "x = 1\n"))
        one, two = (tab(server, f"/board/{task.id}") for _ in range(2))
        one.get_by_label("Comment on line 1").click()
        one.keyboard.type("Name it")
        one.close()
        board.member("ada").comment(task.id, "Any news?")
        expect(two.get_by_text("Any news?")).to_be_visible()
        expect(tab(server, f"/board/{task.id}").locator(".draft textarea")).to_have_value("Name it")
        board.member("ada").move(task.id, "cancelled")


def test_a_draft_that_was_sent_does_not_come_back_from_a_tab_that_only_showed_it(server, tab):
    server.fake.play([Say("Dropped")])
    one = tab(server, path := chat(server))
    one.get_by_label("Message").fill("Drop the table")
    two = tab(server, path)
    expect(two.get_by_label("Message")).to_have_value("Drop the table")
    one.get_by_label("Message").press("Enter")
    expect(one.locator(".usage")).to_be_visible()
    two.reload()
    assert two.get_by_label("Message").input_value() == ""


def test_a_second_save_follows_the_first(server, tab):
    page = tab(server, chat(server))
    page.get_by_text("Settings").click()
    slow = Held(page, "**/api/sessions/*")
    for title in ("Second", "Third"):
        page.get_by_label("Title").fill(title)
        page.get_by_label("Title").press("Enter")
        assert page.get_by_label("Title").input_value() == title
    slow.release()
    expect(page.get_by_role("heading", level=1)).to_have_text("Third")
    expect(page.get_by_label("Title")).to_be_hidden()


def test_a_choice_that_was_taken_back_is_no_draft(server, tab):
    api = server.session()
    page = tab(server, api.replace("/api/sessions", "/chat"))
    page.get_by_text("Settings").click()
    for choice in ("deny", "ask"):
        page.get_by_label("Permissions").select_option(choice)
    assert server.http.patch(api, json={"permissions": "deny"}).is_success
    page.reload()
    expect(page.get_by_label("Permissions")).to_have_value("deny")


def test_what_a_closed_tab_left_outlasts_another_tabs_message(server, tab):
    server.fake.play([Say("Hello")])
    closed, other = tab(server, path := chat(server)), tab(server, path)
    closed.get_by_label("Message").fill("A long draft")
    closed.get_by_text("Settings").click()
    closed.get_by_label("Permissions").select_option("deny")
    closed.close()
    page = tab(server, path)
    expect(page.get_by_label("Message")).to_have_value("A long draft")
    other.get_by_label("Message").fill("Quick")
    other.get_by_label("Message").press("Enter")
    expect(page.locator(".usage")).to_be_visible()
    assert page.get_by_label("Permissions").input_value() == "deny"
    page.reload()
    assert page.get_by_label("Message").input_value() == "A long draft"


def test_a_second_screen_needs_no_script_or_style_from_the_server(server, tab):
    page = tab(server, "/chat")
    page.goto(server.url + "/chat")
    sizes = page.evaluate("performance.getEntriesByType('resource').map((each) => [each.name, each.transferSize])")
    assert {size for name, size in sizes if name.endswith((".js", ".css"))} == {0}
    assert server.http.get("/chat").headers["cache-control"] == "no-store"


def test_the_end_of_a_chat_comes_into_sight_on_sending_and_stays_while_the_composer_grows(server, tab):
    server.fake.play([Say("Line\n\n" * 60), Say("Begun", more=True), Hold(), Say("\n\nMore" * 30)])
    page = tab(server, chat(server))
    say(page, "First")
    expect(page.locator(".usage")).to_be_in_viewport()
    page.locator("#scroll").press("Home")
    expect(page.locator(".prompt")).to_be_in_viewport(ratio=1)
    say(page, "Second")
    expect(page.get_by_text("Begun")).to_be_in_viewport()
    page.get_by_label("Message").fill("A long\n" * 8)
    expect(page.locator("#working")).to_be_in_viewport()
    server.fake.release()
    expect(page.locator(".usage").nth(1)).to_be_in_viewport()


def test_a_person_can_scroll_back_while_an_answer_streams(server, tab):
    server.fake.play([Say("Line\n\n" * 60, more=True), *[Say("word ", more=True), Pause(0.02)] * 3000])
    page = tab(server, chat(server))
    say(page, "First")
    expect(page.get_by_text("word word")).to_be_in_viewport()
    for _ in range(8):
        page.locator("#scroll").evaluate("scroller => scroller.scrollTo(0, 1e9)")
        expect(page.locator("#working")).to_be_in_viewport()
        page.locator("#scroll").press("Home")
        expect(page.locator(".prompt")).to_be_in_viewport(ratio=1)


def test_two_tabs_keep_their_own_drafts_and_both_see_an_answer(server, tab):
    server.fake.play([Shell("true"), Say("Done")])
    path = chat(server)
    one, two = tab(server, path), tab(server, path)
    two.get_by_label("Message").fill("In the second tab")
    say(one, "Go")
    expect(two.locator(".ask")).to_be_visible()
    two.get_by_label("Reason for denying").fill("Half a thought")
    one.get_by_label("Message").fill("In the first tab")
    press(one, "Allow")
    expect(two.locator(".usage")).to_be_visible()
    expect(two.get_by_label("Your unsent text", exact=True)).to_have_value("Half a thought")
    for page, draft in ((one, "In the first tab"), (two, "In the second tab")):
        page.reload()
        expect(page.get_by_label("Message")).to_have_value(draft)
    two.close()
    server.fake.play([Say("Still heard")])
    server.post(path.replace("/chat", "/api/sessions") + "/turns", text="Again")
    expect(one.get_by_text("Still heard")).to_be_visible()


def test_a_lost_network_and_a_killed_server_show_and_heal(serve, tab):
    server = serve("--pool", "0")
    server.fake.play([Say("Begun", more=True), Stall()])
    page = tab(server, chat(server))
    banner, working = page.locator("#connection"), page.locator("#working")
    say(page, "Go")
    expect(working).to_be_visible()
    page.get_by_label("Message").fill("Next")

    server.process.send_signal(signal.SIGSTOP)  # As with a cut cable, nothing closes and nothing comes.
    try:
        expect(banner).to_contain_text("does not answer", timeout=40_000)
        expect(working).to_be_hidden()
    finally:
        server.process.send_signal(signal.SIGCONT)
    expect(banner).to_be_empty()
    expect(working).to_be_visible()

    server.process.kill()
    expect(banner).to_contain_text("does not answer")
    expect(working).to_be_hidden()
    server.restart("--pool", "0")
    expect(page.locator(".problem")).to_contain_text("stopped during this turn")
    expect(banner).to_be_empty()
    server.fake.play([Say("Going on")])
    page.get_by_label("Message").press("Enter")
    expect(page.locator(".prompt").last).to_have_text("Next")
    expect(page.get_by_text("Going on")).to_be_visible()


UPDATE_IN_TURN = """async (pages) => {
  const { adopt, morph } = await import(new URL("morph.js", document.scripts[0].src));
  const parsed = (html) => Object.assign(document.createElement("div"), { innerHTML: html });
  const root = document.body.appendChild(parsed(""));
  const changes = new MutationObserver(() => {});
  adopt(root, parsed(""));
  changes.observe(root, { childList: true });
  return pages.map((html) => {
    morph(root, parsed(html));
    const taken = changes.takeRecords().flatMap((change) => [...change.removedNodes]);
    return [root.innerHTML, taken.filter((node) => node.id && node.isConnected).map((node) => node.id)];
  });
}"""


def test_an_update_gives_what_was_sent_and_moves_no_element_that_keeps_its_order(server, tab):
    chance = random.Random(1)

    def some(name):
        text = chance.choice(["", " ", "\n", name])
        return text + f'<p id="{name}">{chance.choice("xy")}</p>' * (chance.random() < 0.7)

    pages = ["".join(map(some, "abcdef")) for _ in range(300)]
    assert tab(server, chat(server)).evaluate(UPDATE_IN_TURN, pages) == [[html, []] for html in pages]
