import os

import pytest

from tackroom import InvalidInput, PermissionRequest, Rules, Sandbox
from tackroom._options import Options
from tackroom._policy.policy import Policy


@pytest.fixture
def repo(tmp_path):
    for folder in ("repo/src/deep", "repo/.git", "repo/secrets", "outside/inner"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "repo/src/out").symlink_to(tmp_path / "outside/inner")
    (tmp_path / "repo/src/dangling").symlink_to(tmp_path / "outside/new.txt")
    (tmp_path / "repo/src/git").symlink_to(tmp_path / "repo/.git")
    (tmp_path / "repo/src/hidden").symlink_to(tmp_path / "repo/secrets")
    (tmp_path / "repo/down").symlink_to(tmp_path / "repo/src/deep")
    return tmp_path / "repo"


@pytest.fixture
def allows(repo):
    def judge(permissions, kind, *paths, allowed_tools=None, **fields):
        policy = Policy(Options(cwd=repo, permissions=permissions, allowed_tools=allowed_tools), [".claude"])
        request = PermissionRequest("1", "1", kind, "title", paths=[os.path.join(repo, p) for p in paths], **fields)
        verdict = policy.judge(request)
        return getattr(verdict, "allowed", verdict)

    return judge


@pytest.mark.parametrize("preset", ["deny", "read-only", "edit", "ask", "allow"])
def test_reads_in_cwd_work_under_every_preset(allows, preset):
    assert allows(preset, "read", "src/a.py") is True
    assert allows(preset, "search", ".") is True


@pytest.mark.parametrize("path", ["../outside/x", "src/out/x", "/etc/passwd", "down/../../outside/x", "a\0b"])
def test_deny_refuses_reads_that_leave_cwd(allows, path):
    assert allows("deny", "read", path) is False


def test_edit_allows_edits_inside_and_nothing_else(allows):
    assert allows("edit", "edit", "src/a.py", "new/folder/b.py", ".gitignore")
    assert not allows("edit", "read", "/proc/self/environ")
    assert not allows("edit", "search", "/usr")
    assert allows(Rules(allow=["read:/etc"], otherwise="edit"), "read", "/etc/passwd")
    assert not allows("edit", "edit", "src/a.py", "../outside/b.py")
    assert not allows("edit", "edit")
    assert not allows("edit", "shell", command="true")


@pytest.mark.parametrize(
    "path",
    [
        *("src/out/x", "src/dangling", "src/out/../x", "down/../../x", "../repo-2/x"),
        *(".git/hooks/pre-commit", ".GIT/config", "src/git/config", "vendor/lib/.git/config"),
        *(".claude/settings.json", "tackroom.toml", ".mcp.json"),
    ],
)
@pytest.mark.parametrize("permissions", ["edit", Rules(allow=["edit:**"])])
def test_what_counts_as_outside(allows, permissions, path):
    assert allows(permissions, "edit", path) is False


def test_a_rule_that_names_a_protected_file_reaches_it(allows):
    assert allows(Rules(allow=["edit:.claude/**"]), "edit", ".claude/settings.json")


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("src/**", "src/deep/a.py", True),
        ("src", "src/a.py", True),
        ("./src/*.py", "src/a.py", True),
        ("**/*.md", "README.md", True),
        ("**/*.md", "src/deep/notes.md", True),
        ("app/[id].tsx", "app/[id].tsx", True),
        ("src/*.py", "src/deep/a.py", False),
        ("src/**", "src/../x", False),
        ("src/**", "src2/x", False),
        ("src/**", "src/out/x", False),
        ("src/out/**", "src/out/x", False),
        ("**/*.md", "../outside/x.md", False),
    ],
)
def test_path_rules(allows, pattern, path, expected):
    assert allows(Rules(allow=[f"edit:{pattern}"]), "edit", path) is expected


def test_deny_wins_however_the_path_is_reached(allows):
    rules = Rules(allow=["read"], otherwise=Rules(deny=["read:secrets/**"], otherwise="allow"))
    for path in ("secrets/key", "src/hidden/key", "src/../secrets/key", "SECRETS/key"):
        assert not allows(rules, "read", path)
    assert not allows(rules, "search", ".")
    assert not allows(rules, "read")
    assert allows(rules, "search", "src/deep")


@pytest.mark.parametrize(
    "command",
    ["pytest", "pytest -q tests/", "pytest -k 'a or b;c'", 'pytest -k "x y"', "pytest && pytest -x", "pytest 2>&1"],
)
def test_a_shell_rule_allows(allows, command):
    assert allows(Rules(allow=["shell:pytest *"]), "shell", command=command)


@pytest.mark.parametrize(
    "command",
    [
        *("pytest; rm x", "pytest $(rm x)", "pytest > x", "pytest `rm x`", 'pytest "$(rm x)"', "pytest | sh"),
        *("pytest\nrm x", "pytest & rm x", "pytest &", "pytest <(rm x)", "pytest <<E\n$(rm x)\nE", "pytest $X"),
        *("A=1 pytest", "pytestx", "./pytest", "pytest 'open", "(pytest)", "pytest \\\n; rm x", "pytest\rrm x"),
        *("pytest a#b; rm x", "pytest 2>&1 >x", "pytest >/dev/null/../x", "pytest ${X:=y}", "", None),
    ],
)
def test_a_shell_rule_refuses(allows, command):
    assert allows(Rules(allow=["shell:pytest *"]), "shell", command=command) is False


def test_each_part_of_a_compound_command_needs_a_rule(allows):
    rules = Rules(allow=["shell:git status", "shell:cat src/*"])
    assert allows(rules, "shell", command="git status && cat src/a.py")
    for command in ("git status --help", "cat src/../x", "cat src/a.py /etc/passwd", "cat src/{a,../x}"):
        assert not allows(rules, "shell", command=command)


@pytest.mark.parametrize(
    "command",
    [
        *("rm x", "/bin/rm x", "true; rm x", "echo $(rm x)", "r\\m x", "'rm' x", "env A=1 rm x", "ls | xargs rm"),
        *("bash -c 'cd a && rm x'", "$CMD x", "/bin/r? x", "if true; then rm x; fi", "A=1 rm x", "echo rm x | sh"),
    ],
)
def test_a_deny_rule_sees_through_wrapping(allows, command):
    assert allows(Rules(deny=["shell:rm *"], otherwise="allow"), "shell", command=command) is False


def test_a_deny_rule_leaves_other_commands_alone(allows):
    for command in ("echo rm > notes.txt", "bash scripts/test", "[ -f x ] && ls $HOME"):
        assert allows(Rules(deny=["shell:rm *"], otherwise="allow"), "shell", command=command)


def test_fetch_and_mcp_rules(allows):
    rules = Rules(allow=["fetch:*.example.com", "fetch:https://example.org/docs/*", "mcp:docs/*"])
    assert allows(rules, "fetch", input={"url": "https://api.example.com/x"})
    assert allows(rules, "fetch", input={"url": "https://example.org/docs/a"})
    for url in ("https://evil.test/.example.com", "https://a.example.com@evil.test/", "https://example.org/docs/../x"):
        assert not allows(rules, "fetch", input={"url": url})
    assert allows(rules, "mcp", name="docs/search")
    assert not allows(rules, "mcp", name="mail/send")


@pytest.mark.parametrize(
    ("tool", "reported"),
    [
        ("delete-page", "delete_page"),
        ("delete-*", "delete_page"),
        ("pages.drop-all", "pages_drop-all"),
        ("drop.table", "drop_table_0z6teeb"),
        ("wipe_all_of_the_pages_and_their_attachments_now", "wipe_all_of_the_pages_and_their_attachmen_ddca5df0"),
        ("*_now", "wipe_all_of_the_pages_and_their_attachmen_1ajtv46"),
    ],
)
def test_a_denied_mcp_tool_stays_denied_however_the_agent_spells_it(allows, tool, reported):
    rules = Rules(deny=[f"mcp:my-wiki/{tool}"], otherwise="allow")
    assert not allows(rules, "mcp", name=f"my-wiki/{reported}")
    assert allows(rules, "mcp", name="my-wiki/drop_comment") and allows(rules, "mcp", name=f"other/{reported}")


def test_an_allowed_mcp_tool_may_be_respelled_and_its_server_may_not(allows):
    rules = Rules(allow=["mcp:my-docs/resolve-id"])
    assert allows(rules, "mcp", name="my-docs/resolve_id") and not allows(rules, "mcp", name="my_docs/resolve-id")


def test_otherwise_gets_the_rest(allows):
    assert allows(Rules(allow=["shell:ls"], otherwise="ask"), "shell", command="rm x") == "ask"


def test_allowed_tools_beats_any_policy(allows):
    assert not allows("allow", "read", "a", allowed_tools=frozenset())
    assert allows("allow", "mcp", name="docs/search", allowed_tools=frozenset())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"allow": ["shel:ls"]}, "Did you mean 'shell'"),
        ({"allow": "edit"}, "takes lists"),
        ({"deny": ["shell:"]}, "no pattern"),
        ({"otherwise": "readonly"}, "Did you mean 'read-only'"),
    ],
)
def test_bad_rules(arguments, message):
    with pytest.raises(InvalidInput, match=message):
        Rules(**arguments)


@pytest.mark.parametrize(
    "rest",
    [
        *("2>&1 | tail -20", "| tail -n 5", "| head -c100", "| grep -v 'a.*b'", "| grep -E -A 3 'x|y' | wc -l"),
        *("| sort -rn | uniq -c | cut -d: -f1", "| cat", "| grep -e -x -e y", "| tail -3 2>/dev/null && pytest"),
    ],
)
def test_an_allowed_command_may_be_piped_into_a_filter(allows, rest):
    assert allows(Rules(allow=["shell:pytest *"]), "shell", command=f"pytest -q {rest}")


@pytest.mark.parametrize(
    "rest",
    [
        *("| tail -5 ~/key", "| cat key", "| grep x key", "| grep -r x", "| grep -f key", "| grep -e x key"),
        *("| grep *", "| grep {x,key}", "| sort -o out", "| uniq - out", "| wc --files0-from=key", "| ./tail"),
        *("; tail", "|| cat", "| tail 2>&1 key", "| tail > out", "| tail < key", "| tee out", "| sh", "| grep $X"),
    ],
)
def test_a_filter_may_name_no_file(allows, rest):
    assert not allows(Rules(allow=["shell:pytest *"]), "shell", command=f"pytest -q {rest}")


def test_a_filter_needs_an_allowed_command_and_yields_to_a_deny_rule(allows):
    assert not allows(Rules(allow=["shell:pytest *"]), "shell", command="cat | tail")
    assert not allows(Rules(allow=["shell:pytest *"], deny=["shell:tail *"]), "shell", command="pytest | tail")


@pytest.mark.parametrize(
    ("given", "allowed"),
    [
        ({"url": "https://docs.invalid/a"}, True),
        ({"prompt": "Sum up https://docs.invalid/a"}, True),
        ({"prompt": "Compare https://docs.invalid/a with http://other.invalid/"}, False),
        ({"url": "https://other.invalid\\@docs.invalid/"}, False),
        ({"url": "file:///etc/passwd"}, False),
        ({"query": "https://docs.invalid/ and a secret"}, False),
    ],
)
def test_a_fetch_tool_reaches_only_the_sandboxs_hosts(repo, monkeypatch, given, allowed):
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: [])
    policy = Policy(Options(cwd=repo, permissions="allow", sandbox=Sandbox(network=["docs.invalid"])), [])
    assert policy.judge(PermissionRequest("1", "1", "fetch", "title", input=given)).allowed == allowed
