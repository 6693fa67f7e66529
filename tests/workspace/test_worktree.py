"""What becomes of the things that an agent does in a worktree, on real git."""

import subprocess

import pytest

from tackroom._workspace.checkouts import clean_checkout
from tackroom._workspace.repository import Repository
from tackroom._workspace.submodules import MissingSubmodule
from tackroom._workspace.worktree import Worktree

COMMIT = "git add -A; git commit -qm 'A message of my own'"


def sh(script, folder):
    return subprocess.check_output(["sh", "-ec", script], cwd=folder, text=True).strip()


@pytest.fixture
def repo(tmp_path):
    settings = {"user.name": "User", "user.email": "user@example.com", "protocol.file.allow": "always"}
    sh("".join(f"git config --global {key} {value};" for key, value in settings.items()), tmp_path)
    sh(f"git init -q -b main repo; cd repo; echo 1 >a; printf 'lib/\\n*.log\\n' >.gitignore; {COMMIT}", tmp_path)
    return tmp_path / "repo"


async def worktree_of(repo):
    worktree = Worktree(await Repository.open(repo, "main", None, "board"), "task-1-1")
    await worktree.create(sh("git rev-parse main", repo))
    return worktree


async def hand_in(worktree, script, decisions=None):
    sh(script, worktree.path)
    return await worktree.commit("Work\n", "builder", decisions)


def files(worktree):
    return sh("git ls-tree -r --name-only HEAD", worktree.path).split()


async def kinds(worktree):
    return {each.path: each.kind for each in await worktree.leftovers()}


async def test_each_new_file_is_committed_kept_or_litter(repo):
    sh(f"mkdir node_modules; touch node_modules/vendored; {COMMIT}", repo)
    worktree = await worktree_of(repo)
    script = f"""
        mkdir -p app/lib app/__pycache__ env/bin target web scratch
        touch app/lib/util.py app/lib/.env app/__pycache__/a.pyc env/pyvenv.cfg env/bin/python env/mine.py scratch/a
        touch target/CACHEDIR.TAG target/big .env.example .env.test run.log node_modules/more; mkfifo pipe
        cd web; git init -q; touch index; {COMMIT}
    """
    await hand_in(worktree, script, {"scratch": False})
    assert files(worktree) == [
        *(".env.example", ".gitignore", "a", "env/mine.py", "node_modules/more", "node_modules/vendored", "web/index")
    ]
    assert await kinds(worktree) == {
        **dict.fromkeys([".env.test", "app/lib/util.py"], "undecided"),
        **dict.fromkeys(["app/__pycache__", "env/bin", "env/pyvenv.cfg", "target"], "litter"),
        "app/lib/.env": "secret",
        "run.log": "output",
        "scratch/a": "declined",
        "web/.git": "history",
    }

    before = set(files(worktree))
    await hand_in(worktree, "true", {"app": True, ".env.test": True})
    assert set(files(worktree)) - before == {"app/lib/util.py", ".env.test"}

    sh("echo late >a", worktree.path)
    assert await worktree.keep_leftovers() == ["a", "app/lib/.env", "run.log", "scratch/a", "web/.git"]
    await worktree.remove()
    assert sh("git -C web log --format=%s; cat a", worktree.kept) == "A message of my own\nlate"


async def test_an_agents_commits_stand_unless_they_hold_a_secret(repo):
    worktree = await worktree_of(repo)
    clean = await hand_in(worktree, f"touch b; {COMMIT}")
    assert sh("git log -1 --format=%an", worktree.path) == "User" and not clean.notes

    await hand_in(worktree, f"echo hunter2 >.env; {COMMIT}; git rm -q --cached .env; git commit -qm Oops")
    folded = await hand_in(worktree, f"touch c; {COMMIT}")
    log = sh("git log -p", worktree.path)
    assert "hunter2" not in log and log.count("A message of my own") == 4 and ".env" in folded.notes[0]

    moved = await hand_in(worktree, "git switch -q --detach main; touch d")
    assert sh(f"git rev-parse {moved.notes[0].split()[-1].removesuffix('.')}", repo) == folded.id


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("echo 'a binary' >.gitattributes; printf '\\0t' >a", "printf '\\0o' >a"),
        ("rm a", "echo ours >a"),
        ("echo theirs >a", "rm a"),
        ("ln -sf theirs a", "ln -sf ours a"),
    ],
)
async def test_a_conflict_without_markers_stays_until_someone_decides(repo, theirs, ours):
    worktree = await worktree_of(repo)
    await hand_in(worktree, ours)
    await worktree.update(sh(f"{theirs}; {COMMIT}; git rev-parse HEAD", repo), "builder")
    ignoring = await hand_in(worktree, f"touch other; {COMMIT}")
    assert ignoring.conflicts == ["a"]

    successor = Worktree(worktree.repository, "task-1-2")
    await successor.create(ignoring.id)
    assert (await hand_in(successor, "true")).conflicts == ["a"]
    assert (await hand_in(successor, "true", {"a": True})).conflicts == []
    assert (await hand_in(worktree, "rm a; echo both >a")).conflicts == []


async def test_half_removed_markers_are_no_resolution_and_a_leftover_survives_the_merge(repo):
    worktree = await worktree_of(repo)
    await hand_in(worktree, "echo ours >a; echo mine >x.log")
    tip = sh(f"echo theirs >a; echo theirs >x.log; git add -f x.log; {COMMIT}; git rev-parse HEAD", repo)
    assert await worktree.update(tip, "builder") == ["x.log"]
    assert (worktree.kept / "x.log").read_text() == "mine\n"
    assert (await hand_in(worktree, "grep -v '^>' a >b; mv b a", {"a": True})).conflicts == ["a"]
    assert (await hand_in(worktree, "echo both >a")).conflicts == []
    assert "<<<<" not in sh(f"git merge-base --is-ancestor {tip} HEAD; git log -p -m", worktree.path)


async def test_submodules_come_from_the_users_checkout_or_their_address_and_follow_a_merge(repo, tmp_path):
    sh(f"git init -q deep; cd deep; touch leaf; {COMMIT}", tmp_path)
    sh(f"git init -q part; cd part; echo 1 >v; git submodule add -q ../deep deep; {COMMIT}", tmp_path)
    sh(f"git submodule add -q ../part part; {COMMIT}; git sparse-checkout set --no-cone '/*' '!/a'", repo)
    config = (repo / ".git/config").read_text()
    worktree = await worktree_of(repo)
    assert sh("cat a part/v; ls part/deep", worktree.path) == "1\n1\nleaf" and not await kinds(worktree)

    await hand_in(worktree, "touch b")
    newer = sh(f"echo 2 >v; {COMMIT}; git rev-parse HEAD", tmp_path / "part")
    tip = sh(f"git update-index --cacheinfo 160000,{newer},part; git commit -qm Newer; git rev-parse HEAD", repo)
    await worktree.update(tip, "builder")
    assert sh("git rev-parse HEAD:part; cat part/v", worktree.path) == f"{newer}\n2"

    await hand_in(worktree, "echo 3 >part/v")
    assert await kinds(worktree) == {"part/v": "undecided"}
    private = await hand_in(worktree, f"cd part; {COMMIT}")
    with pytest.raises(MissingSubmodule, match="submodule part"):
        async with clean_checkout(worktree.repository, "check", private.id, ["part"]):
            pass
    assert (repo / ".git/config").read_text() == config and len(sh("git worktree list", repo).splitlines()) == 2


@pytest.mark.parametrize(
    ("script", "left"),
    [
        ("sed -i s/old/new/ *.py; git stash -qu; git stash pop -q", {}),
        ("echo DEBUG=1 >>local.py; git add -A", {"local.py": "undecided"}),
        ("echo mine >.aws/new; mkdir uploads", {".aws": "secret", "uploads": "empty"}),
        ("touch given/work", None),
    ],
)
async def test_what_an_agent_was_given_is_committed_only_if_it_says_so(repo, script, left):
    worktree = await worktree_of(repo)
    sh("echo KEY=made-up >local.py; mkdir .aws given; touch .aws/config", worktree.path)
    await worktree.note_given([])
    await hand_in(worktree, script)
    assert files(worktree) == [".gitignore", "a", *(["given/work"] if left is None else [])]
    assert {path: kind for path, kind in (await kinds(worktree)).items() if path != "given"} == (left or {})


async def test_a_renamed_folder_keeps_what_was_committed_in_it(repo):
    tracked = ["x/.env", "x/node_modules/dep/index.js", "x/node_modules/dep/node_modules/inner.js", "x/sample.log"]
    sh(f"mkdir -p x/node_modules/dep/node_modules other; touch other/a {' '.join(tracked)}", repo)
    sh(f"git add -f x; {COMMIT}", repo)
    worktree = await worktree_of(repo)
    await hand_in(worktree, "mv x y; echo edited >y/node_modules/dep/index.js; touch .env other/.env y/.netrc")
    assert files(worktree) == [".gitignore", "a", "other/a", *(f"y{path[1:]}" for path in tracked)]


@pytest.mark.parametrize(("name", "kind"), [(".env", "secret"), ("key.pem", "undecided"), ("run.log", "output")])
async def test_a_new_file_is_not_taken_for_its_namesake_in_a_deleted_folder(repo, name, kind):
    sh(f"mkdir old; echo public >old/{name}; git add -f old; {COMMIT}", repo)
    worktree = await worktree_of(repo)
    await hand_in(worktree, f"git rm -rq old; mkdir new; echo private >new/{name}")
    assert files(worktree) == [".gitignore", "a"] and await kinds(worktree) == {f"new/{name}": kind}


async def test_a_decision_to_merge_a_folder_keeps_its_files_and_takes_no_later_ones(repo):
    worktree = await worktree_of(repo)
    await hand_in(worktree, "mkdir -p app/lib; touch app/lib/a.py", {"app/lib": True})
    await hand_in(worktree, "touch app/lib/dev.pem app/scratch", {"app": False})
    assert files(worktree) == [".gitignore", "a", "app/lib/a.py"]
    assert await kinds(worktree) == {"app/lib/dev.pem": "undecided", "app/scratch": "declined"}


async def test_a_file_can_be_left_out_after_it_was_committed(repo):
    sh(f"touch local.cfg lock; {COMMIT}", repo)
    worktree = await worktree_of(repo)
    await hand_in(worktree, "touch work; echo private >dump.sql")
    await hand_in(worktree, "git rm -q --cached local.cfg", dict.fromkeys(["dump.sql", "local.cfg", "lock"], False))
    assert files(worktree) == [".gitignore", "a", "lock", "work"]
    assert await kinds(worktree) == {"dump.sql": "declined", "local.cfg": "declined"}
    assert not sh("git log --format=%H -- dump.sql", worktree.path)


async def test_modes_are_committed_though_the_users_disk_has_none(repo):
    sh("git config core.fileMode false", repo)
    worktree = await worktree_of(repo)
    await hand_in(worktree, "touch new; chmod +x a new")
    assert sh("git ls-tree HEAD a new | cut -c-6", worktree.path).split() == ["100755"] * 2


async def test_an_agents_commits_do_not_stay_on_the_teams_branch(repo):
    start = sh("git switch -q --detach; git rev-parse main", repo)
    worktree = await worktree_of(repo)
    await hand_in(worktree, f"git switch -q main; touch bad; {COMMIT}; touch worse; {COMMIT}")
    assert sh("git rev-parse main", repo) == start and {"bad", "worse"} <= set(files(worktree))


async def test_the_teams_branch_is_in_use_during_a_rebase(repo):
    sh(f"touch b; {COMMIT}; GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -qi HEAD^ 2>&1", repo)
    repository = await Repository.open(repo, "main", None, "board")
    assert await repository.is_in_use()
    sh("git rebase --abort; git switch -q --detach", repo)
    assert not await repository.is_in_use()


async def test_a_worktrees_path_is_found_in_files_and_in_links_that_lead_on(repo):
    worktree = await worktree_of(repo)
    commit = await hand_in(worktree, 'mkdir .venv; ln -s /bin/sh .venv; ln -s "$PWD/.venv/sh"; echo "cat $PWD/a" >run')
    async with clean_checkout(worktree.repository, "check", commit.id) as checkout:
        changed = ["a", "run", "sh"]
        assert (checkout.stray_links(changed), await checkout.naming_a_worktree(changed)) == (["sh"], ["run"])
