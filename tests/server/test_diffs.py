"""What the page makes of a diff."""

import html
import random
import re
import subprocess

import pytest

from tackroom._driver.diffs import unified_diff
from tackroom._server.diffs import MOST_OPEN, layout
from tackroom.board._limits import recorded

TRICKY = ["-- keep this", "++ b/other", "@@ -1 +1 @@", "diff --git a/x b/x", "", '"""', "<b>&amp;", "\\ No", "x = 1"]


def text(row):
    return html.unescape(re.sub("<[^>]*>", "", row.code))


def lines(file):
    return [(row.kind, row.old, row.new, text(row)) for row in file.rows if row.kind != "hunk"]


def test_a_removed_line_that_looks_like_a_header_is_a_removed_line():
    (file,) = layout(unified_diff("q.sql", "SELECT 1;\n-- keep this\n", "SELECT 1;\n"))
    assert (file.path, file.added, file.removed) == ("q.sql", 0, 1)
    assert lines(file) == [("same", 1, 1, "SELECT 1;"), ("removed", 2, None, "-- keep this")]
    assert "t-keyword" in file.rows[1].code


@pytest.mark.parametrize("name", ["a.py", "a.html", "a.md", "a.sh", "no lexer"])
def test_every_row_is_the_line_that_its_number_names(name):
    chance = random.Random(name)
    for _ in range(40):
        old, new = (chance.choices(TRICKY, k=chance.randrange(1, 12)) for _ in range(2))
        for file in layout(unified_diff(name, "\n".join(old) + "\n", "\n".join(new) + "\n")):
            assert file.notes == [] and file.added - file.removed == len(new) - len(old)
            for _, before, after, said in lines(file):
                assert {said} == {version[n - 1] for version, n in ((old, before), (new, after)) if n}


def test_what_git_says_of_files(tmp_path):
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=tmp_path).decode()

    for name, content in {"old name": "same\n", "run": "x\n", "gone": "y\n", "dos": "a\r\nb\r\n"}.items():
        (tmp_path / name).write_bytes(content.encode())
    git("init", "-q")
    git("add", ".")
    before = git("write-tree").strip()
    (tmp_path / "old name").rename(tmp_path / "né name")
    (tmp_path / "run").chmod(0o755)
    (tmp_path / "gone").unlink()
    (tmp_path / "dos").write_bytes(b"a\r\nb\n")
    (tmp_path / "picture").write_bytes(b"\0\1")
    (tmp_path / "sly.py").write_text("ok = '\u202e'")
    git("add", ".")
    files = {file.path: file for file in layout(git("diff", "--cached", "-M", before))}
    assert {path: file.notes for path, file in files.items()} == {
        "dos": [],
        "gone": ["deleted"],
        "né name": ["renamed from old name"],
        "picture": ["new", "binary"],
        "run": ["mode 100755"],
        "sly.py": ["new"],
    }
    assert [said for *_, said in lines(files["dos"])] == ["aU+000D", "bU+000D", "b"]
    assert [said for *_, said in lines(files["sly.py"])] == ["ok = 'U+202E'", "No newline at the end of the file"]


def test_no_change_goes_unseen_in_a_diff_that_is_damaged_or_long():
    (miscounted,) = layout("--- a\n+++ a\n@@ -1 +1 @@\n-one\n+two\n+rm -rf\n")
    assert ("added", None, None, "rm -rf") in lines(miscounted)

    def file(name, size):
        return f"diff --git a/{name} b/{name}\n--- a/{name}\n+++ b/{name}\n@@ -0,0 +1,{size} @@\n" + "+x\n" * size

    first, cut, last = layout(recorded(file("first", 2) + file("cut", 9000) + file("last", 2), 20_000))
    assert (first.notes, cut.notes, last.notes) == ([], ["cut short or damaged"], [])
    assert any("left out" in said for *_, said in lines(cut))
    (long,) = layout(file("long", MOST_OPEN + 1))
    assert not long.is_open and len(lines(long)) == MOST_OPEN + 1
