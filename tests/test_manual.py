"""Runs the Python examples of the manual, a page at a time, with fakes for the agents."""

import ast
import asyncio
import collections
import dataclasses
import functools
import inspect
import json
import re
import subprocess
from pathlib import Path

import pytest

import tackroom
from tackroom import llm
from tackroom._agents.registry import BUILT_IN
from tackroom._config.files import user_file
from tackroom.testing import Call, FakeAgent, Say, Write, override

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
#: These need more than a fake, so the test that has it runs them.
ELSEWHERE = {"adding-an-agent.md", "server.md", "tutorial.md"}
#: The answer to give where a request's schema has this property.
TYPED = {
    "findings": {"findings": []},
    "assignee": {"reasoning": "It is about the parser.", "assignee": "backend", "priority": "high"},
    "test_command": {"language": "Python", "test_command": "pytest"},
    "looks_good": {"looks_good": True},
}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def answer(request):
    if any("add_task" in tool for tool in request.tools):
        return [Call("add_task", {"title": "Write the export", "description": "As CSV"}), Say("One task.")]
    for key, value in TYPED.items():
        if f'"{key}"' in request.text + json.dumps(request.body):
            return [Call("final_result", value) if "final_result" in request.tools else Say(json.dumps(value))]
    return [Write("notes.txt", "Tidy\n"), Say("Done.")] if "Tidy" in request.prompt else [Say("Done.")]


def find_owner(path: str) -> str:
    return "backend"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page) and page.name not in ELSEWHERE], ids=lambda page: page.stem
)
def test_examples_run(page, tmp_path, monkeypatch, model_server):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "release-notes.yaml").write_text("title: Notes\ndescription: Notes\nprompt: Write the notes\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model_server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-made-up")
    model_server.play(answer)
    fake = FakeAgent(answer)
    names = {
        "tackroom": tackroom,
        "repo": tmp_path,
        "text": "It crashes",
        "find_owner": find_owner,
        "review": llm.review,
        "triage": llm.triage,
        "plan": llm.plan,
        "dataclass": dataclasses.dataclass,
        "diff": "--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-x = 1\n+x = 2\n",
        "Review": dataclasses.make_dataclass("Review", [("looks_good", bool)]),
    }

    async def run_in_a_session(code):
        async with tackroom.session("claude") as names["session"]:
            await eval(code, names)

    names |= {"json": json, "subprocess": subprocess, "folder": tmp_path, "config": user_file()}
    names["my_program"] = lambda: tackroom.run_sync("claude", "Review this")
    user_file().parent.mkdir(parents=True)
    user_file().write_text('[agents.mine]\ncommand = ["my-agent"]\n')
    with override(dict.fromkeys([*BUILT_IN, "mine"], fake)):
        for example in examples(page):
            code = compile(example, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if code.co_flags & inspect.CO_COROUTINE:
                asyncio.run(run_in_a_session(code))
            else:
                exec(code, names)
    assert fake.prompts or (tmp_path / "board.db").exists()


@functools.cache
def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    counts = collections.Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{name}-{number}" if number else name for name, count in counts.items() for number in range(count)}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
