"""Chromium for the page's tests. Set TACKROOM_SCREENSHOTS to a folder to keep pictures of each screen."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

PICTURES = os.environ.get("TACKROOM_SCREENSHOTS")
MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)</script>'
GRANTED = ["clipboard-read", "clipboard-write", "notifications"]
PATIENCE = 30_000
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def chromium():
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])
        yield browser
        browser.close()


@pytest.fixture
def tab(chromium):
    """Opens tabs of one new profile. An error in the console, a pop-up or a request to another host fails the test."""
    context = chromium.new_context(viewport={"width": 1280, "height": 800}, permissions=GRANTED)
    context.set_default_timeout(PATIENCE)
    trouble = []

    def logged(message):
        is_the_network = "net::ERR_" in message.text or "status of 401" in message.text
        if message.type == "error" and not is_the_network:
            trouble.append(message.text)

    def open_tab(server, path=None):
        page = context.new_page()
        page.on("console", logged)
        page.on("pageerror", lambda error: trouble.append(f"{error}\n{error.stack}"))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda each: each.url.startswith((server.url, "blob:")) or trouble.append(each.url))
        context.request.get(server.link, max_redirects=0)
        page.goto(server.url + (path or "/"))
        return page

    yield open_tab
    context.close()
    assert trouble == []


@pytest.fixture
def page(tab, server):
    return tab(server)


def look(page, name):
    """At 360 and 1280 px, light and dark: nothing sticks out, and axe-core has no serious finding."""
    if not page.evaluate("'axe' in window"):
        axe = Path(os.environ["TACKROOM_DEV_CACHE"], "agents/node_modules/axe-core/axe.min.js")
        page.evaluate(axe.read_text() + ";0")
    for width, scheme in ((360, "dark"), (360, "light"), (1280, "dark"), (1280, "light")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        if PICTURES:
            page.screenshot(path=Path(PICTURES, f"{name}-{width}-{scheme}.png"))
        assert page.evaluate(TOO_WIDE) == [], (name, width)
        # Only the colours differ between the schemes.
        assert page.evaluate(FINDINGS, scheme == "dark") == [], (name, width, scheme)


TOO_WIDE = """[document.documentElement, ...document.querySelectorAll("main, .scroll, .bar")]
    .filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.cloneNode().outerHTML)"""
FINDINGS = """async (onlyColours) => {
    const only = onlyColours && { runOnly: ["color-contrast"] };
    const { violations } = await axe.run({ resultTypes: ["violations"], preload: false, ...only });
    return violations.filter(({ impact }) => ["serious", "critical"].includes(impact))
        .flatMap(({ id, nodes }) => nodes.slice(0, 3).map((node) => `${id}: ${node.html} ${node.failureSummary}`));
}"""


class Held:
    """A slow network. The server acts on each request that matches `pattern`, and its answer waits for `release`."""

    def __init__(self, page, pattern):
        self._page, self._waiting, self._is_released = page, [], False
        page.route(pattern, self._hold)

    def _hold(self, route):
        if self._is_released:
            route.continue_()
            return
        response = route.fetch()
        route.fulfill(response=response) if self._is_released else self._waiting.append((route, response))

    def arrived(self):
        while not self._waiting:
            self._page.wait_for_timeout(20)

    def release(self):
        self.arrived()
        self._is_released = True
        for route, response in self._waiting:
            route.fulfill(response=response)


def click(target):
    """As a person would: once it has stayed where it is for a moment, and again if it moved just then."""
    refusal = target.page.get_by_text("That changed just as you clicked")
    assert not refusal.is_visible()
    target.click()
    while refusal.is_visible():
        refusal.click()
        target.click()


def press(page, name):
    click(page.get_by_role("button", name=name, exact=True))


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_label("Message").press("Enter")


def tab_to(page, target):
    """Reach it with the Tab key alone, once it has been there for as long as a person needs to see it."""
    expect(target).to_be_visible()
    expect(target).not_to_have_attribute("aria-disabled", "true")
    for _ in range(200):
        if target.evaluate("(element) => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab never reaches {target}")
