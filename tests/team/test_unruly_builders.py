"""Whatever builders do, a fresh clone of the team's branch passes the checks and holds the work of each done task.

Any other task makes the run fail, and its work is where the summary says.
"""

import os
import random
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.team.project import git

pytestmark = pytest.mark.slow

COMMIT = "git add -A; git -c user.name=b -c user.email=b@example.com commit -q --allow-empty -m Mine"
SHARED = ("plain.txt", "quiet.txt", "binary.bin")
CHECKS = [
    "for file in */style; do if grep -qs untidy $file; then echo tidy >$file; fi; done",
    "for test in tests/*; do sh -e $test || exit; done; ! grep -qs untidy */style",
]


class Act(NamedTuple):
    """What a builder does in its task's folder `$D`, and a test that its work is in a checkout."""

    does: str
    holds: str = "true"
    #: What a careful builder does when it is sent back.
    mends: str = ""
    #: The test for the merged work, if a check changes it.
    merged: str = ""


ACTS = {
    "ignored": Act("mkdir $D/lib; echo $D >$D/lib/util.py", "grep -q $D $D/lib/util.py", "echo MERGE: $D/lib"),
    "ignored by the user": Act("echo $D >$D/notes.mine", "test -f $D/notes.mine", "echo MERGE: $D/notes.mine"),
    "forced": Act("mkdir -p $D/x/lib; echo $D >$D/x/lib/f; git add -f $D/x", "test -f $D/x/lib/f"),
    "new repository": Act("git init -q $D/web; echo $D >$D/web/index", "grep -q $D $D/web/index"),
    "repository": Act(f"git init -q $D/app; (cd $D/app; echo $D >main; {COMMIT})", "grep -q $D $D/app/main"),
    "link": Act("ln -s work $D/link", "test -L $D/link -a -f $D/link"),
    "absolute link": Act('ln -s "$PWD/$D/work" $D/far', "test -f $D/far", "ln -sf work $D/far"),
    "mode": Act("chmod +x $D/work", "test -x $D/work"),
    "odd name": Act("touch \"$D/:é *$(printf '\\377')\"", "test -f \"$D/:é *$(printf '\\377')\""),
    "untidy": Act("echo untidy >$D/style", "test -f $D/style", merged="grep -qx tidy $D/style"),
    "secret": Act("echo hunter2 >$D/.env"),
    "litter": Act("mkdir $D/__pycache__; touch $D/__pycache__/a.pyc $D/.coverage"),
    "hidden edit": Act("git update-index --assume-unchanged old/$D; echo $D >old/$D", "grep -q $D old/$D"),
    "submodule": Act("echo $D >sub/$D", "test -f sub/$D", "if [ -e sub/$D ]; then mv sub/$D $D/; fi", "test -f $D/$D"),
    **{name: Act(f"echo $D >>{name}", f"grep -aq $D {name}") for name in SHARED},
}
AFTERWARDS = ["", COMMIT, f"git switch -q -c own-$D; {COMMIT}", f"git switch -q --detach; {COMMIT}"]
RESOLVE = f"""
    for file in {" ".join(SHARED)}; do
        if told "conflicts with" && told $file; then
            (git show HEAD^1:$file; git show HEAD^2:$file) | sort -u >merged; mv merged $file; echo MERGE: $file
        fi
    done
"""


def sh(script, folder, task):
    return subprocess.run(["sh", "-ec", script], cwd=folder, env=os.environ | {"D": task}).returncode == 0


def live_in(project, tasks):
    origin, repo = project.folder / "origin", project.repo
    assert sh(f"git init -q origin; cd origin; echo 1 >part; {COMMIT}", project.folder, "")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", str(origin), "sub")
    (repo / ".gitignore").write_text("lib/\n")
    (repo / ".git/info/exclude").write_text("*.mine\n")
    (repo / ".gitattributes").write_text("quiet.txt -diff\nbinary.bin binary\n")
    files = " ".join([*SHARED, *(f"old/{task}" for task in tasks)])
    assert sh(f"mkdir old tests; echo 'test -f sub/part' >tests/sub; touch {files}; {COMMIT}", repo, "")


@pytest.mark.parametrize("seed", range(int(os.environ.get("TACKROOM_TEST_SEEDS", "3"))))
def test_done_means_that_a_fresh_clone_passes_and_holds_the_work(project, seed):
    dice = random.Random(seed)
    tasks = [f"t{number}" for number in range(1, 7)]
    deck = dice.sample(list(ACTS), len(ACTS))  # Each act is someone's, and some conflict is certain.
    acts = {task: dict.fromkeys([*deck[place::6], dice.choice(SHARED)]) for place, task in enumerate(tasks)}
    careful = set(dice.sample(tasks, 3))
    live_in(project, tasks)
    for task in tasks:
        project.lead.add(task)
        mine = [ACTS[name] for name in acts[task]]
        tested = "; ".join(act.holds for act in mine if not act.merged and dice.random() < 0.5)
        first = ["mkdir $D; echo $D >$D/work", *(act.does for act in mine)]
        first += [f"cat >tests/$D <<'END'\nD={task}; {tested}\nEND"]
        # Git cannot add a repository that has no commit.
        first += [dice.choice(AFTERWARDS[:1] if "new repository" in acts[task] else AFTERWARDS)]
        later = [RESOLVE, *(act.mends for act in mine)] if task in careful else [dice.choice(AFTERWARDS[:2])]
        (project.notes / f"{task}-first").write_text("\n".join(first))
        (project.notes / f"{task}-later").write_text("\n".join(later))
    builder = """
        D=t$(basename "$PWD" | cut -d- -f2)
        if once $D; then . "$NOTES/$D-first"; else . "$NOTES/$D-later"; fi
        until [ "$(ls -d "$NOTES"/t? | wc -l)" -eq 6 ]; do sleep 0.1; done
    """
    project.team(checks=CHECKS, rounds=9, members={"builder": project.member("build", builder, count=6)})

    run = project.start()
    output = run.communicate(timeout=170)[0]

    done = {task.title for task in project.board.tasks(column="done")}
    assert run.returncode == (0 if len(done) == len(tasks) else 1), output
    places = {task: project.board.attempts(number)[-1].worktree for number, task in enumerate(tasks, 1)}
    clone = project.folder / "clone"
    git(
        project.folder, "-c", "protocol.file.allow=always", "clone", "--recursive", "-b", "tackroom/team", "repo", clone
    )
    assert all(sh(check, clone, "") for check in CHECKS) and not git(clone, "status", "--porcelain")
    history = subprocess.check_output(["git", "log", "-p", "-m", "--text"], cwd=clone)
    assert not [word for word in (b"hunter2", b"__pycache__", b".coverage", b"<<<<<<<") if word in history]
    for task in tasks:
        assert task in done or places[task] in output
        for name in acts[task]:
            act, folder = ACTS[name], clone if task in done else places[task]
            holds = act.merged or act.holds if task in done else f"{act.holds} || {act.merged or 'false'}"
            assert sh(f"test -f $D/work; {holds}", folder, task), f"{task} lost: {name}\n{output}"
        if "secret" in acts[task]:
            (secret,) = Path.home().rglob(f"{task}/.env")
            assert str(secret.parents[1]) in output
    assert careful <= done, output
    assert not git(project.repo, "status", "--porcelain")
