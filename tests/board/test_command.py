"""`tackroom board`, with its import, export and MCP server."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters

from tackroom._cli import main
from tackroom.board import Board

pytestmark = pytest.mark.slow

ISSUES = Path(__file__).with_name("issues.json")


def run(location, *arguments, code=0, input=None):
    result = CliRunner().invoke(main, ["board", *map(str, arguments)], input=input, env={"TACKROOM_BOARD": location})
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in arguments and code == 0 else result.output


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "board.db")


def test_a_tasks_life_on_the_command_line(path):
    assert "The board is empty" in run(path)
    title = "-rf [bold]café[/bold]"
    first = run(path, "add", "--json", "-p", "High", "-l", "core", "-d", "a\x1b[2Jb", "--", title)
    assert (first["title"], first["priority"], first["column"]) == (title, "high", "todo")
    run(path, "add", "Second", "--after", "#1")
    assert "rule: blocked" in run(path, "move", 2, "in-progress", code=1)
    assert run(path, "--as", "backend", "claim", "--json")["owner"] == "backend"
    run(path, "comment", 1, "Mind the BOM", "--as", "bo")
    assert [message["text"] for message in run(path, "inbox", "--as", "backend", "--json")] == ["Mind the BOM"]
    assert "No new messages" in run(path, "inbox", "--as", "backend")
    run(path, "move", 1, "review", "--as", "backend")
    assert "rule: self_approval" in run(path, "review", 1, "--approve", "--as", "backend", code=1)
    assert run(path, "review", 1, "--approve", "--as", "bo", "--json")["column"] == "done"
    assert run(path, "edit", 2, "--clear", "after", "--owner", "cy", "--json")["after"] == []
    run(path, "attach", 1, ISSUES)
    assert run(path, "download", 1, "-") == ISSUES.read_text()

    page = run(path, "show", 1)
    assert title in page and "Mind the BOM" in page and "bo approved" in page and "\x1b" not in page
    assert "@cy" in run(path) and title in run(path, "list", "--column", "done")
    assert [lane["count"] for lane in run(path, "--json")] == [0, 1, 0, 0, 1, 0]


def test_every_work_tree_of_a_repository_finds_one_board_that_git_does_not_see(tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "sub").mkdir()
    monkeypatch.chdir(tmp_path / "sub")
    run("", "add", "Here")
    monkeypatch.chdir(tmp_path)
    assert "Here" in run("", "list")
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""


def test_an_export_imports_whole_and_only_once(location, tmp_path):
    source = str(tmp_path / "source.db")
    with Board(source) as board:
        lead, builder = board.member("lead"), board.member("builder")
        first = lead.add("First", labels=["a"], priority="low")
        lead.add("Second", after=[first.id], owner="cy")
        lead.attach(first.id, "a.bin", b"\0\xff")
        builder.submit(builder.claim().id, commit="abc")
        lead.request_changes(first.id, "More")
        lead.comment(first.id, "Ünïcode")
    exported = run(source, "export")
    assert run(location, "import", "-", "--json", input=exported) == {"added": [1, 2], "skipped": 0}
    for again in (location, source):
        assert run(again, "import", "-", "--json", input=exported) == {"added": [], "skipped": 2}
    assert run(location, "export") == exported
    assert "rule: blocked" in run(location, "move", 2, "in_progress", "--as", "cy", code=1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_githubs_issues_import_once(path, encoding):
    issues = ISSUES.read_text()
    run(path, "import", "-", input=issues.replace("\n", "\r\n").encode(encoding))
    by_number = json.dumps([{"number": issue["number"], "title": issue["title"]} for issue in json.loads(issues)])
    for again in (issues, by_number):
        assert run(path, "import", "-", "--json", input=again) == {"added": [], "skipped": 3}
    assert [(task["column"], task["owner"], task["labels"]) for task in run(path, "list", "--json")] == [
        ("todo", "backend", ["bug"]),
        ("done", None, []),
        ("cancelled", None, []),
    ]
    assert run(path, "show", 1, "--json")["comments"][0]["member"] == "bo"


def ours(*tasks, version=1):
    return {"format": "tackroom-board", "version": version, "tasks": [{"key": "a", "title": "Good"}, *tasks]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ours({"key": "b", "title": "Bad", "priority": "soon"}), "record 2 ('Bad'): Invalid enum value 'soon'"),
        (ours({"key": "b", "title": "Bad", "description": "x" * 100_001}), "record 2 ('Bad'): The description has"),
        (ours({"key": "b", "title": "Bad", "after": ["z"]}), "record 2 ('Bad'): It comes after 'z'"),
        (ours({"key": "b", "title": "Bad", "after": ["b"]}), "record 2 ('Bad'): It is part of a cycle"),
        (ours({"key": "a", "title": "Bad"}), "same key as record 1"),
        (ours(version=3), "version 3"),
        ([{"number": 1, "title": "Good"}, {"title": "Bad"}], "record 2 ('Bad'): It has no `url`"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=range(8),
)
def test_a_bad_file_names_the_record_and_imports_nothing(path, content, message):
    assert message in run(
        path, "import", "-", input=content if isinstance(content, str) else json.dumps(content), code=1
    )
    assert run(path, "list", "--json") == []


async def test_an_mcp_client_acts_as_the_member_of_its_connection(path):
    arguments = ["-m", "tackroom", "board", "mcp", "--as", "backend", "--board", path]
    async with Client(StdioServerParameters(command=sys.executable, args=arguments)) as client:

        async def call(name, **arguments):
            result = await client.call_tool(name, arguments)
            return result.content[0].text if result.is_error else json.loads(result.content[0].text)

        tools = (await client.list_tools()).tools
        assert len(tools) == 13 and all(tool.description for tool in tools)
        assert not {"member", "sender"} & {name for tool in tools for name in tool.input_schema["properties"]}
        await call("add_task", title="First", priority="high")
        assert (await call("claim_task"))["owner"] == "backend"
        assert (await call("submit_commit", task_id=1, commit="abc"))["column"] == "review"
        assert "rule: self_approval" in await call("review_task", task_id=1, verdict="approve", member="bo")
        run(path, "review", 1, "Add a test", "--request-changes", "--as", "bo")
        assert [message["text"] for message in await call("read_inbox")] == ["Add a test"]
        assert await call("read_inbox") == []
