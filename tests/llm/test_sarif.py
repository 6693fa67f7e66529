"""A review's SARIF, judged by Microsoft's SARIF Multitool."""

import json
import os
import subprocess

import jsonschema
import pytest

from tackroom.llm import review
from tackroom.testing import FakeAgent
from tests.llm.scripts import answer, commit, found, git
from tests.validators import validator

pytestmark = pytest.mark.slow

TWICE = "def f(x):\r\n\treturn x / 0  # é 😀\r\n" + "".join(f"pad = {number}\r\n" for number in range(20))
CODE = TWICE + TWICE + "last = 1"


async def log_of(repo, findings):
    diff = git(repo, "diff", "base", "HEAD").decode()
    return (await review(diff, engine=FakeAgent([answer(findings=findings)]), cwd=repo, base="base")).sarif()


def multitool(*arguments):
    env = os.environ | {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
    done = subprocess.run([validator("sarif"), *arguments], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def repo(tmp_path):
    git(commit(tmp_path / "repo", {"gone.py": "1\n"}), "tag", "base")
    (tmp_path / "repo/gone.py").unlink()
    return commit(tmp_path / "repo", {"app.py": CODE, "a b#é.py": "x\n", "uv.lock": "pin\n", "long.js": "x" * 90_000})


async def test_the_log_meets_the_schema_and_githubs_rules(repo, tmp_path):
    findings = [
        found(1, end_line=2, fix="def f(x):\n\treturn {x}", reason="Gives {0}, see [this](1) and a[0]."),
        found(1, "critical", file="a b#é.py", category="security", reason=""),
        found(None, "low", file="gone.py", category="guideline"),
        found(None, "low", file="gone.py", category="guideline", reason="Still imported."),
        found(file="nowhere.py", reason="Gives {0}."),
    ]
    log = await log_of(repo, findings)
    [run] = log["runs"]
    assert [result["ruleId"] for result in run["results"]] == ["security", "bug", "guideline"]
    assert run["results"][2]["message"]["text"] == "Divides by zero.\nStill imported."
    notes = run["invocations"][0]["toolExecutionNotifications"]
    assert [note["level"] for note in notes] == ["error", "note", "warning"]
    assert notes[2]["message"]["text"] == "Not counted, as there is no file nowhere.py: high: Gives {{0}}."

    (tmp_path / "good.sarif").write_text(json.dumps(log))
    jsonschema.validate(log, json.loads(validator("sarif").with_name("sarif-2.1.0.json").read_bytes()))
    run["tool"]["driver"]["rules"][0]["hint"] = run["tool"]["driver"]["rules"][0].pop("help")
    (tmp_path / "bad.sarif").write_text(json.dumps(log))
    multitool("validate", tmp_path / "*.sarif", "--rule-kind", "Sarif;Gh", "--output", tmp_path / "verdict.json")
    verdict = json.loads((tmp_path / "verdict.json").read_text("utf-8-sig"))["runs"][0]["results"]
    faults = [
        (each["locations"][0]["physicalLocation"]["artifactLocation"]["uri"].rpartition("/")[2], each["ruleId"])
        for each in verdict
    ]
    # SARIF2005 wishes for the tool's home page. It also shows that the log was read: one that cannot be has no faults.
    assert [id for name, id in faults if name == "good.sarif"] == ["SARIF2005"]
    assert {("bad.sarif", "GH2012"), ("bad.sarif", "JSON1005")} <= set(faults)


async def test_a_fingerprint_is_githubs_and_outlasts_a_move_and_other_words(repo, tmp_path):
    def fingerprints(log):
        return [each["partialFingerprints"]["primaryLocationLineHash"] for each in log["runs"][0]["results"]]

    log = await log_of(repo, [found(line) for line in (2, 24, 45)])
    ours = fingerprints(log)
    for result in log["runs"][0]["results"]:
        del result["partialFingerprints"]
        result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] = (repo / "app.py").as_uri()
    (tmp_path / "bare.sarif").write_text(json.dumps(log))
    multitool("rewrite", tmp_path / "bare.sarif", "--insert", "RollingHashPartialFingerprints", "-o", tmp_path / "full")
    assert fingerprints(json.loads((tmp_path / "full").read_text("utf-8-sig"))) == ours and len(set(ours)) == 3

    commit(repo, {"app.py": "import os\n" + CODE.replace("\r\n", "\n").replace("\t", "    ")})
    later = await log_of(repo, [found(line, "low", "In other words.") for line in (3, 25, 46)])
    assert fingerprints(later) == ours and {each["ruleId"] for each in later["runs"][0]["results"]} == {"bug"}
