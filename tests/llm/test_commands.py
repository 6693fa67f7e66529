import json
import subprocess
import sys

import pytest

from tackroom.testing import Call, Fail, FakeAgent, Say, override

pytestmark = pytest.mark.slow

REASON = "50% wrong\n::error::forged \x1b[31mred"
FINDINGS = json.dumps({"findings": [{"file": "a, b.py", "line": 1, "severity": "high", "reason": REASON}]})


@pytest.fixture
def repo(tmp_path):
    def git(*args):
        subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *args], cwd=tmp_path, check=True)

    git("init", "-q", "-b", "main")
    (tmp_path / "a, b.py").write_text("old\n")
    git("add", ".")
    git("commit", "-qm", "First")
    git("switch", "-qc", "work")
    (tmp_path / "a, b.py").write_text("new\n")
    git("commit", "-qam", "Second")
    return tmp_path


@pytest.fixture
def tackroom(repo, capsys):
    """The command in this process, where Pydantic AI is loaded already."""
    from tackroom._cli import main

    def run(*args, **agents):
        with override(agents), pytest.raises(SystemExit) as ended:
            main([*args, "-C", str(repo)])
        return ended.value.code or 0, *capsys.readouterr()

    return run


def test_review_prints_each_format_and_fails_on_a_severity(tackroom):
    fake = FakeAgent(lambda _: Say(FINDINGS))

    code, out, _ = tackroom("review", "main", "-a", "claude", "--fail-on", "HIGH", claude=fake)
    assert code == 5 and "1 +new" in fake.prompts[0]
    assert out == "a, b.py:1: high\n  | 50% wrong\n  | ::error::forged red\n\n1 finding.\n"

    code, out, _ = tackroom("review", "main..work", "--format", "github", "--fail-on", "critical", claude=fake)
    assert (code, out) == (0, "::error file=a%2C b.py,line=1,title=high (claude)::50%25 wrong%0A::error::forged red\n")

    [result] = json.loads(tackroom("review", "main", "--format", "sarif", claude=fake)[1])["runs"][0]["results"]
    place = {"artifactLocation": {"uri": "a%2C%20b.py"}, "region": {"startLine": 1}}
    assert (result["level"], result["locations"]) == ("error", [{"physicalLocation": place}])


def test_an_incomplete_review_prints_what_it_has_and_exits_with_1(tackroom):
    agents = {"claude": FakeAgent([Say(FINDINGS)]), "codex": FakeAgent([Fail(429)])}
    code, out, err = tackroom("review", "main", "-e", "claude", "-e", "codex", "--json", "--fail-on", "low", **agents)
    assert code == 1 and json.loads(out)["findings"][0]["found_by"] == ["claude"]
    assert "incomplete: codex did not cover a, b.py" in err


def test_review_of_nothing_starts_no_agent_and_a_wrong_ref_is_named(tackroom, repo):
    (repo / "notes.txt").touch()
    code, _, err = tackroom("review", "HEAD")
    assert code == 0 and "no changes" in err and "notes.txt" in err
    code, _, err = tackroom("review", "mian")
    assert code == 2 and "mian" in err and "shallow" in err


def test_review_of_a_committed_branch_with_no_base_says_how_to_name_one(tackroom, monkeypatch):
    monkeypatch.setattr("tackroom._cli.review.piped_text", lambda expected: "")
    code, _, err = tackroom("review")
    assert code == 0 and "tackroom review main" in err


def test_a_bare_model_name_as_the_engine_is_shown_its_prefix(tackroom):
    code, _, err = tackroom("review", "main", "-e", "gpt-4o")
    assert code == 2 and "'gpt-4o'" in err and "openai:MODEL" in err


def test_triage_and_plan(tackroom):
    fake = FakeAgent([Say('{"assignee": "backend", "priority": "low", "reasoning": "Hers."}')])
    code, out, _ = tackroom("triage", "It", "crashes", "--member", "backend=the parser", "-e", "claude", claude=fake)
    assert (code, out) == (0, "Assignee: backend\nPriority: low\n\nHers.\n") and "the parser" in fake.requests[0].system

    second = {"title": "Use", "after": [1], "description": "In main."}
    fake.play([Say("Hm.", more=True), Call("add_task", {"title": "Parse"}), Call("add_task", second), Say("Done.")])
    code, out, err = tackroom("plan", "Add config", "-a", "claude", claude=fake)
    assert (code, out, err) == (0, "1. Parse\n2. Use  (after 1)\n   In main.\n", "Hm.\n+ 1. Parse\n+ 2. Use\nDone.\n")


def test_a_piped_diff_goes_to_an_api(model_server, monkeypatch):
    monkeypatch.setenv("TACKROOM_API_KEY", model_server.endpoint.api_key)
    model_server.play([lambda request: Call("final_result", json.loads(FINDINGS))])
    command = [
        sys.executable,
        "-m",
        "tackroom",
        "review",
        "-e",
        "openai:local",
        "--endpoint",
        model_server.endpoint.url,
    ]
    diff = b"\xef\xbb\xbf--- a/a, b.py\r\n+++ b/a, b.py\r\n@@ -1 +1 @@\r\n-old\r\n+new\r\n"
    done = subprocess.run(command, input=diff, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"") and done.stdout.startswith(b"a, b.py:1: high\n")
