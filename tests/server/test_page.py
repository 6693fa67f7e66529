"""Chats, the Inbox and the agents in Chromium."""

import contextlib
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from benchmarks.history import add
from tackroom.history._store import Store
from tackroom.testing import Call, Edit, Hold, Read, Say, Shell, Stall, Think, Write
from tests.server.browser import MARKUP, click, look, press, say, tab_to
from tests.server.conftest import serving
from tests.team.project import git

pytestmark = pytest.mark.slow

CODE = 'assert total([40, 60], discount=10) == 90  # "10" is a percentage'
TABLE = "| Discount | Before the change | After the change | Expected by the tests |\n|-|-|-|-|\n| 10 | 90 | 90 | 90 |"


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory, isolated_session):
    folder = tmp_path_factory.mktemp("server")
    (repo := folder / "shop").mkdir()
    (repo / "prices.py").write_text("def total(prices, discount):\n    return sum(prices) - discount\n")
    (repo / ".claude/commands").mkdir(parents=True)
    (repo / ".claude/commands/fix-issue.md").write_text("Fix issue $ARGUMENTS, and add a test.")
    git(repo, "init")
    git(repo, "add", ".")
    git(repo, "commit", "-m", "Start")
    with serving(folder, "--pool", "0") as server:
        yield server


def test_a_chat_with_an_approval_a_reload_an_undo_and_a_stop(server, page):
    prices = server.repo / "prices.py"
    server.fake.play(
        [
            Think("The test expects a percentage."),
            Say("I'll look at how the discount is applied.", more=True),
            Read("prices.py"),
            Edit("prices.py", "    return sum(prices) - discount", "    return sum(prices) * (1 - discount / 100)"),
            Shell("echo 3 passed"),
            Say("`total` treated the discount as an amount, ", more=True),
            Hold(),
            Say(f"but callers pass a **percentage**. This now holds:\n```python\n{CODE}\n```"),
        ]
    )
    look(page, "new-chat")
    say(page, "Fix the failing test in prices.py")
    expect(page.locator(".ask .added")).to_contain_text("discount / 100")
    expect(page).to_have_title("(1) Fix the failing test in prices.py · Tackroom")
    assert "/ 100" not in prices.read_text()
    look(page, "approval")
    press(page, "Allow")
    expect(page.locator(".ask")).to_contain_text("echo 3 passed")
    press(page, "Allow")

    answer = page.locator(".prose").last
    expect(answer).to_contain_text("as an amount")
    expect(page.get_by_label("Message")).to_be_focused()
    page.get_by_label("Message").fill("A draft")
    page.reload()
    page.locator(".tool summary").first.click()
    server.fake.release()
    expect(answer.locator("strong")).to_have_text("percentage")
    assert answer.inner_text().count("as an amount") == 1
    expect(page.locator(".changes")).to_contain_text("1 file changed")
    expect(page.get_by_label("Message")).to_have_value("A draft")
    expect(page.locator(".tool").first).to_have_attribute("open", "")
    page.locator(".tool summary").first.click()
    page.get_by_label("Message").fill("")
    look(page, "chat")
    expect(answer.locator(".t-keyword")).to_have_text("assert")
    press(page, "Copy")
    assert page.evaluate("navigator.clipboard.readText()") == CODE

    hostile = f"{MARKUP} ![a picture](http://127.0.0.1:9/a.png) [a link](javascript:alert(3))\n\n{TABLE}"
    hostile += "\n\nSee [prices.py](/shop/prices.py:3)\nand no more."
    server.fake.play([Shell("touch refused"), Say(hostile, more=True), Stall()])
    say(page, MARKUP)
    page.get_by_label("Reason for denying").fill("Not now")
    page.get_by_label("Reason for denying").press("Enter")
    expect(answer).to_contain_text(MARKUP)
    press(page, "Stop")
    expect(page.locator(".usage").last).to_contain_text("Cancelled")
    expect(page.locator(".prompt").last).to_have_text(MARKUP)
    expect(page.locator(".reason")).to_have_text("Denied: Not now")
    assert page.locator("main img, main script, main a[href^=javascript]").count() == 0
    assert not (server.repo / "refused").exists()
    expect(answer.get_by_role("link")).to_have_text(["a picture"])
    expect(answer.get_by_title("/shop/prices.py:3")).to_have_text("prices.py")
    assert answer.inner_text().endswith("prices.py\nand no more.")
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.locator("th").first.bounding_box()["height"] < 100  # Its words are not broken into letters.

    press(page, "Undo")
    expect(page.locator(".changes")).to_contain_text("taken back")
    assert "/ 100" not in prices.read_text()
    press(page, "Redo")
    expect(page.get_by_text("Put back the changes of turn 1")).to_be_visible()
    assert "/ 100" in prices.read_text()


def test_a_command_and_an_image_reach_the_chosen_model_and_the_choices_can_change(server, page, tmp_path):
    requests = []
    server.fake.play(lambda request: requests.append(request) or Say("Seen"))
    (picture := tmp_path / "shot.png").write_bytes(page.screenshot(clip={"x": 0, "y": 0, "width": 90, "height": 60}))
    page.get_by_label("Attach an image").set_input_files(picture)
    expect(page.get_by_label("Remove this image")).to_be_visible()
    page.get_by_label("Permissions").select_option("deny")
    page.get_by_label("Message").press_sequentially("/fix")
    expect(page.get_by_role("button", name="/fix-issue")).to_be_visible()
    page.keyboard.press("Tab")
    expect(page.get_by_label("Message")).to_have_value("/fix-issue ")
    page.get_by_label("Message").fill("/fi")
    expect(page.get_by_role("button", name="/fix-issue")).to_be_visible()
    page.keyboard.press("Enter")
    page.keyboard.type("12")
    page.reload()
    expect(page.get_by_label("Remove this image")).to_be_visible()
    page.get_by_label("Message").press("Enter")
    expect(page.locator(".prompt")).to_have_text("Fix issue 12, and add a test. 1 image")
    expect(page.locator(".usage")).to_be_visible()
    assert "Fix issue 12" in requests[0].prompt and len(requests[0].images) == 1
    api = page.url.replace(f"{server.url}/chat", "/api/sessions")
    assert server.http.get(api).json()["permissions"] == "deny"

    page.get_by_text("Settings").click()
    page.get_by_label("Title").fill("Issue twelve")
    page.get_by_label("Permissions").select_option("ask")
    page.get_by_label("Model").fill("large")
    look(page, "chat-settings")
    press(page, "Save")
    expect(page.get_by_role("heading", level=1)).to_have_text("Issue twelve")
    assert [server.http.get(api).json()[key] for key in ("agent", "permissions")] == ["fake:large", "ask"]

    page.get_by_text("Settings").click()
    page.get_by_label("Sandbox").select_option(label="This folder, offline")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("sandbox")  # This agent cannot be confined.
    assert server.http.get(api).json()["sandbox"] is None
    press(page, "Delete")
    expect(page.get_by_role("dialog")).to_contain_text("The agent keeps its own copy")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    page.wait_for_url("**/chat")
    assert server.http.get(api).status_code == 404


def test_every_chat_and_turn_can_be_reached_and_the_terminals_appear(serve, tab):
    server = serve("--pool", "0")
    server.fake.play([Write("a.txt", "a"), Say("Written")])
    with contextlib.closing(Store(server.folder / "chats.db")) as store, store.writing():
        add(store, "long", server.repo, turns=45)
        for number in range(60):
            add(store, f"short{number}", server.repo)
    page = tab(server, "/chats")
    expect(page.locator("#found li")).to_have_count(50)
    page.get_by_role("link", name="Show more").click()
    expect(page.locator("#found li")).to_have_count(61)
    look(page, "chats")

    code = "import sys, tackroom; tackroom.run_sync(tackroom.AcpAgent(sys.argv[2:]), 'walnut', history=sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, store.path, *server.fake.command], cwd=server.repo, check=True)
    expect(page.locator("#found li").first).to_contain_text("walnut")
    page.get_by_label("Search the chats").fill("LONG")
    expect(page.locator("#found li")).to_have_count(1)
    click(page.locator("#found a"))
    expect(page.locator(".prompt")).to_have_count(20)
    for count in (40, 45):
        earlier = page.get_by_role("link", name="Show earlier turns")
        earlier.scroll_into_view_if_needed()
        first = page.locator(".prompt").first.element_handle()
        top = first.bounding_box()["y"]
        earlier.click()
        expect(page.locator(".prompt")).to_have_count(count)
        assert abs(first.bounding_box()["y"] - top) < 2


@pytest.fixture
def claude(serve, model_server, real_agent):
    flags = "--endpoint", model_server.url, "--pool", "0"
    return serve(*flags, agent=real_agent("claude"), env={"TACKROOM_API_KEY": "sk-made-up"})


@pytest.mark.real
def test_a_question_from_a_chat_is_announced_and_answered_in_the_inbox_by_keyboard(claude, model_server, tab):
    about = {"Red": "Warm", "Blue": "Cool", "Green": MARKUP}
    options = [{"label": label, "description": text} for label, text in about.items()]
    question = {"question": "Which colours?", "header": "Colours", "multiSelect": True, "options": options}
    model_server.play([Call("AskUserQuestion", {"questions": [question]}), Say("Painted")])
    server, page = claude, tab(claude, "/inbox")
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    page.get_by_label("Notify me").check()
    page.wait_for_function("localStorage.notify")
    page.evaluate(SPY)
    session = server.session()
    server.post(f"{session}/turns", text="Paint it")
    expect(page).to_have_title("(1) Inbox · Tackroom")
    expect(page.locator(".options small")).to_have_text([*about.values()])
    assert page.evaluate("shown") == ["A chat has a question"]
    look(page, "question")
    for label in ("Red", "Green"):
        tab_to(page, page.get_by_label(label))
        page.keyboard.press("Space")
    tab_to(page, page.get_by_role("button", name="Answer"))
    page.keyboard.press("Enter")
    server.until(session, "done")
    assert "Red, Green" in model_server.requests[1].tool_results[-1]
    expect(page).to_have_title("Inbox · Tackroom")
    assert page.evaluate("document.querySelector('main').contains(document.activeElement)")


SPY = """window.shown = []; document.hasFocus = () => false;
    window.Notification = class { static permission = "granted"; constructor(_, { body }) { shown.push(body) } }; 0"""


@pytest.mark.real
def test_agents_are_ready_at_once_on_a_server_with_an_endpoint(claude, model_server, tab):
    server = claude
    first = server.http.get("/agents").text
    assert "Not logged in" not in first and first.count(">Ready<") >= 9
    page = tab(server, "/agents")
    expect(page.locator("#sandbox")).to_contain_text("Works here")
    expect(page.locator("#agent-claude")).to_contain_text(f"Uses {model_server.url.removeprefix('http://')}")
    look(page, "agents")

    assert server.http.get("/api/agents/claude/models").json()
    model_server.play([Shell("touch inside ../outside"), Say("Tried")])
    page.get_by_role("link", name="Chat", exact=True).click()
    page.get_by_label("Model").click()
    expect(page.locator("#models option").first).to_be_attached()
    page.get_by_label("Model").fill("claude-chosen")
    page.get_by_label("Sandbox").select_option(label="This folder, offline")
    say(page, "Try")
    press(page, "Allow")
    expect(page.locator(".usage")).to_be_visible()
    assert model_server.requests[-1].body["model"] == "claude-chosen"
    assert (server.repo / "inside").exists() and not (server.folder / "outside").exists()

    # What a running turn cannot take is not sent without it.
    model_server.play([Say("Begun", more=True), Stall()])
    say(page, "Go on")
    expect(page.get_by_placeholder("Add to this turn")).to_be_visible()
    picture = page.screenshot(clip={"x": 0, "y": 0, "width": 9, "height": 9})
    page.get_by_label("Attach an image").set_input_files({"name": "a.png", "mimeType": "image/png", "buffer": picture})
    expect(page.get_by_label("Remove this image")).to_be_visible()
    say(page, "Like this")
    expect(page.get_by_role("alert")).to_contain_text("takes only text")
    expect(page.get_by_label("Message")).to_have_value("Like this")
