"""Which shell lines pass as reads."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tackroom import PermissionRequest, Rules
from tackroom._driver.shell_reads import classify
from tackroom._options import Options
from tackroom._policy.policy import Policy


@pytest.mark.parametrize(
    ("line", "kind", "paths"),
    [
        ("cat a.py 'b c'", "read", ["a.py", "b c"]),
        ("nl -ba a.py | sed -n '1,20p'", "read", ["a.py"]),
        ("head -n 5 ../x", "read", ["../x"]),
        ("wc -l *.py", "read", ["a.py"]),
        ("pwd && ls -la", "search", [""]),
        ("rg -n 'def \\w+(' src -g '*.py' 2>/dev/null | head -50", "search", ["src"]),
        ("rg --files /etc", "search", ["/etc"]),
        ("grep -rn -e x /etc", "search", ["/etc"]),
        ("grep /etc/passwd -ex", "search", ["/etc/passwd"]),
        ("find . -name '*.py' -maxdepth 2", "search", [""]),
    ],
)
def test_a_read_shows_its_paths(tmp_path, line, kind, paths):
    (tmp_path / "a.py").touch()
    assert classify(line, str(tmp_path)) == (kind, [str(tmp_path / path) for path in paths])


@pytest.mark.parametrize(
    "line",
    [
        *("cat a > b", "cat a; rm a", "cat $(rm a)", "cat $HOME/x", "cat ~/x", "cat {..,.}/x", "cat .*/x", "./cat a"),
        *("sed -i 1p a", "sed -n '1w b' a", "sed -n 1p -i a", "sort -o b a", "sort -ro b a", "find . -delete"),
        *("find . -exec rm a ;", "find -L .", "rg --pre sh x", "rg -z x", "rg -L x", "grep -f /x a", "grep -R x ."),
        *("X=1 cat a", "cd .. && cat a", "rg x *", "rg -g * x", "tail -f a", "cat a &", ""),
    ],
)
def test_anything_in_doubt_is_a_command(tmp_path, line):
    (tmp_path / "--pre=sh").touch()
    assert classify(line, str(tmp_path)) == ("shell", [])


WORDS = ["-n", "-i", "-o", "-e", "-r", "-delete", "-name", "-fprint", "1p", "'w b'", "a", "b", "*", ".", ">", "|", ";"]
PROGRAMS = ["cat", "sed", "sort", "find", "grep", "head", "ls", "nl"]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.sampled_from(PROGRAMS), st.lists(st.sampled_from(WORDS + PROGRAMS), max_size=4))
def test_bash_changes_nothing_with_a_read(tmp_path_factory, program, words):
    folder, line = tmp_path_factory.getbasetemp() / "shell-reads", " ".join([program, *words])
    folder.mkdir(exist_ok=True)
    (folder / "a").write_text("2\n1\n")
    if classify(line, str(folder))[0] != "shell":
        subprocess.run(["bash", "-c", line], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        assert {path.name: path.read_text() for path in folder.iterdir()} == {"a": "2\n1\n"}


@pytest.mark.parametrize(
    ("options", "path", "allowed"),
    [
        ({}, "a", True),
        ({}, "/etc/hosts", False),
        ({"permissions": Rules(deny=["shell:cat *"])}, "a", False),
        ({"permissions": Rules(deny=["read:a"], otherwise="allow")}, "a", False),
        ({"permissions": Rules(allow=["shell:cat *"])}, "/etc/hosts", True),
        ({"allowed_tools": frozenset(["shell"])}, "a", True),
        ({"allowed_tools": frozenset(["edit"])}, "a", False),
    ],
)
def test_rules_see_both_the_read_and_the_command(tmp_path, options, path, allowed):
    kind, paths = classify(f"cat {path}", str(tmp_path))
    request = PermissionRequest("1", "1", kind, "cat", f"cat {path}", paths)
    assert Policy(Options(cwd=tmp_path, **options), []).judge(request).allowed == allowed
