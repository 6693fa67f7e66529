import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tackroom
from tackroom.llm import _diff
from tests.llm.scripts import write


@pytest.fixture(params=["diff.noprefix=false", "diff.noprefix=true", "diff.mnemonicPrefix=true"])
def diff(tmp_path, request):
    def git(*args):
        return subprocess.run(["git", *args], cwd=tmp_path, check=True, capture_output=True).stdout.decode()

    before = {"old.py": b"1\n2\n3\n4\n5\n", "gone.py": b"x\n", "dos.txt": b"a\r\nb\r\n", "logo.png": b"\0a", "mv": b"m"}
    after = {"new name.py": b"1\n2\n3\n4\n5\n6", "dos.txt": b"a\r\nc\r\n", "logo.png": b"\0b", 'é"\t.py': b"-- a\n"}
    before |= {"b/x y b/z": b"1\n", "my logo.png": b"\0", "old é": b"e"}
    after |= {"b/x y b/z": b"2\n", "my logo.png": b"\0\0", "a/new file": b"n\n", "no text": b"", "new è": b"e"}
    git("init")
    trees = []
    for files in (before, after | {"moved": b"m"}):
        git("rm", "-rfq", "--ignore-unmatch", ".")
        write(tmp_path, files)
        git("add", "-A")
        trees.append(git("write-tree").strip())
    return git("-c", request.param, "diff", "-M", trees[0])


@pytest.mark.parametrize(
    "saved",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: f"\n{text}\n\n",
        lambda text: text.replace("\n", "  \n"),
    ],
)
def test_renames_binary_files_crlf_and_quoted_paths_are_read(diff, saved):
    files = {file.path: file for file in _diff.read(saved(diff))}
    assert {path: sorted(file.lines) for path, file in files.items()} == {
        "dos.txt": [1, 2],
        "gone.py": [],
        "b/x y b/z": [1],
        "my logo.png": [],
        "a/new file": [1],
        "no text": [],
        "new è": [],
        "logo.png": [],
        "moved": [],
        "new name.py": [3, 4, 5, 6],
        'é"\t.py': [1],
    }
    assert [path for path, file in files.items() if file.binary] == ["logo.png", "my logo.png"]
    assert {path for path, file in files.items() if "renamed" in file.heading} == {"moved", "new name.py", "new è"}
    assert not any(file.cut for file in files.values())
    assert files["a/new file"].heading == "File: a/new file (new)"
    assert files["new name.py"].heading == "File: new name.py (renamed from old.py)"


@pytest.mark.parametrize(
    ("header", "heading"),
    [
        ("--- a/x y.py  \n+++ b/x y.py  ", "File: x y.py"),
        ("--- b/x.py\t2026-01-01\n+++ b/x.py\t2026-01-02", "File: b/x.py"),
        ("diff --git 1/x y 2/z w\n--- 1/x y\t\n+++ 2/z w\t", "File: z w (renamed from x y)"),
        ("diff --git old/x  new/x \n--- old/x \t\n+++ new/x \t", "File: x "),
    ],
)
def test_other_tools_headers_are_read(header, heading):
    assert [file.heading for file in _diff.read(f"{header}\n@@ -1 +1 @@\n-a\n+b\n")] == [heading]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("hello", "not a unified diff"),
        ("--- a/x\n+++ b/x\n@@ -1,5 +1,5 @@\n a\n", "cut short"),
        ("diff --cc x\n", "merge"),
        ("x" * (_diff.LARGEST + 1), "10 MiB"),
    ],
    ids=range(4),
)
def test_what_cannot_be_read_whole_is_refused(text, said):
    with pytest.raises(tackroom.InvalidInput, match=said):
        _diff.read(text)


def test_a_message_or_a_submodule_whose_changes_follow_is_no_file():
    before = "Only in tests: be strict\n\nSubmodule lib 1234567..89abcde:\n"
    patch = "diff --git a/lib/x b/lib/x\n--- a/lib/x\n+++ b/lib/x\n@@ -1 +1 @@\n-a\n+b\n"
    assert [file.path for file in _diff.read(before + patch)] == ["lib/x"]


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.lists(st.integers(0, 70_000), min_size=1, max_size=5), max_size=5))
def test_splitting_loses_and_repeats_no_line(files):
    diff = "".join(
        f"--- /dev/null\n+++ b/{name}\n@@ -0,0 +1,{len(widths)} @@\n"
        + "".join(f"+<{name}.{number}>{'x' * width}\n" for number, width in enumerate(widths))
        for name, widths in enumerate(files)
    )
    parts = _diff.split(_diff.read(diff))
    assert all(len(part.text) <= _diff.LARGEST_PART for part in parts)
    for name, widths in enumerate(files):
        for number in range(len(widths)):
            [holder] = [part for part in parts if f"<{name}.{number}>" in part.text]
            assert f"File: {name} " in holder.text and str(name) in holder.paths
