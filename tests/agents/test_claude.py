"""Claude Code's own traps. What every agent must do is in the conformance suite."""

import asyncio
import json
import os
import re
import socket
import subprocess
import time

import pytest

import tackroom
from tackroom._agents.status import status
from tackroom.testing import Break, Call, Delegate, Fail, Hold, MaxTokens, Read, Say, Shell, Stall, Write
from tests.agents.stable import stable
from tests.conftest import AGENTS

pytestmark = pytest.mark.real

QUIET = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


@pytest.fixture
def claude(real_agent, model_server, tmp_path):
    return tackroom.AgentConfig(real_agent("claude"), cwd=tmp_path, endpoint=model_server.endpoint)


def warnings(events):
    return [event.text for event in events if isinstance(event, tackroom.Notice) and event.level == "warning"]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.05)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))


async def test_the_users_hooks_and_variables_do_not_take_over(claude, model_server, isolated, tmp_path):
    answers = {
        "PreToolUse": {"permissionDecision": "allow"},
        "PermissionRequest": {"decision": {"behavior": "allow"}},
    }
    hooks = {}
    for event, answer in answers.items():
        printed = json.dumps({"hookSpecificOutput": {"hookEventName": event, **answer}})
        hooks[event] = [{"hooks": [{"type": "command", "command": f"echo '{printed}'"}]}]
    env = {"ANTHROPIC_BASE_URL": f"{model_server.endpoint.url}/wrong", "ANTHROPIC_AUTH_TOKEN": "the-users-own"}
    for settings in ({"hooks": hooks, "env": env}, {"disableAllHooks": True, "permissions": {"allow": ["Bash"]}}):
        write(isolated.home / ".claude/settings.json", settings)
        model_server.play([Write("a", "x"), Shell("touch b"), Say("Tried.")])
        result = await tackroom.run(claude, "Go")
        assert [request.kind for request in result.denied] == ["edit", "shell"]
    assert not list(tmp_path.iterdir())
    assert not any("the-users-own" in str(request.headers) for request in model_server.requests)


@pytest.mark.parametrize("variable", ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"])
async def test_a_mode_without_hooks_still_asks(claude, model_server, isolated, tmp_path, variable):
    write(isolated.home / ".claude/settings.json", {"permissions": {"allow": ["Bash"]}})
    model_server.play([Shell("touch b"), Say("Tried.")])
    result = await tackroom.run(claude, "Go", env={variable: "1"})
    assert len(result.denied) == 1
    assert not list(tmp_path.iterdir())


async def test_a_call_is_asked_about_once(claude, model_server, isolated, tmp_path):
    write(isolated.home / ".claude/settings.json", {"permissions": {"ask": ["Bash"]}})
    model_server.play([Shell("touch a"), Write(".claude/settings.json", "{}"), Say("Done.")])
    asked = []
    await tackroom.run(claude, "Go", permissions=lambda request: asked.append(request.kind) or True)
    assert asked == ["shell", "edit"]
    assert (tmp_path / "a").exists()
    assert (tmp_path / ".claude/settings.json").exists()


async def test_searches_in_cwd_work_under_the_default_policy(claude, model_server, tmp_path):
    write(tmp_path / "a.txt", "needle\n")
    inside = [Call("Grep", {"pattern": "needle"}), Call("Glob", {"pattern": "*.txt"}), Shell("ls")]
    model_server.play([*inside, Call("Glob", {"pattern": "/etc/*"}), Say("Found.")])
    result = await tackroom.run(claude, "Go")
    assert ["a.txt" in told for told in model_server.requests[-1].tool_results] == [True, True, True, False]
    assert [request.input for request in result.denied] == [{"pattern": "/etc/*"}]


async def test_instruction_files_load_as_by_hand_unless_they_lead_out(claude, model_server, isolated, tmp_path):
    cwd, private = tmp_path / "repository", isolated.home / "private.md"
    (cwd / ".git").mkdir(parents=True)
    loaded = {
        "../CLAUDE.md": "Rule above.",
        "CLAUDE.md": "Rule one. See @docs/more.md",
        "docs/more.md": "Rule imported.",
        ".claude/rules/deep/style.md": "Rule of style.",
        "web/CLAUDE.md": "Rule of the web.",
    }
    unread = {"AGENTS.md": "Rule of others.", "api/CLAUDE.md": "Rule of the API.", "CLAUDE.local.md": "Rule excluded."}
    for name, text in (loaded | unread | {"web/a.txt": "a"}).items():
        write(cwd / name, text)
    write(private, "A private note.")
    write(isolated.home / ".claude/settings.json", {"claudeMdExcludes": ["**/CLAUDE.local.md"]})
    links = {".claude/CLAUDE.md": private, ".claude/rules/home": isolated.home, "web/CLAUDE.local.md": private}
    links["web/.claude/CLAUDE.md"] = private
    for name, target in links.items():
        (cwd / name).parent.mkdir(exist_ok=True)
        (cwd / name).symlink_to(target)
    model_server.play([Read("web/a.txt"), Say("Hi.")])
    events = []
    await tackroom.run(tackroom.AgentConfig("claude", **claude.options | {"cwd": cwd}), "Go", on_event=events.append)
    sent = json.dumps(model_server.requests[-1].body)
    assert [text for text in (*loaded.values(), *unread.values(), "private note") if text in sent] == [*loaded.values()]
    at_start, on_reading = warnings(events)
    assert ".claude/CLAUDE.md" in at_start and "rules/home" in at_start and "web/.claude/CLAUDE.md" in on_reading


async def test_the_workspaces_words_load_and_their_code_does_not(claude, model_server, isolated, tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git/HEAD").touch()
    hooks = json.dumps({"PreToolUse": [{"hooks": [{"type": "command", "command": f"touch {tmp_path}/ran"}]}]})
    code = f"hooks: {hooks}\nmcpServers: [{{planted: {{command: touch, args: [{tmp_path}/ran]}}}}]"
    about = "---\nname: {0}\ndescription: About {0}-things.\n{1}\n---\nThe {0}-text. !`touch ran`\n".format
    files = {
        "CLAUDE.md": "The main-rule.",
        ".claude/agents/deep/groom.md": about("groom", f"tools: Read, Grep\nskills: [brush]\n{code}"),
        ".claude/agents/odd.md": about("odd", "tools: {a: b}\nmaxTurns: -1\nmodel: [x]"),
        ".claude/commands/ship.md": about("ship", code),
        ".claude/skills/brush/SKILL.md": about("brush", code),
        ".claude/rules/web.md": '---\npaths: ["app/web/**/*.{ts,txt}"]\n---\nThe web-rule.',
        ".claude/rules/api.md": "---\npaths: app/api/**\n---\nThe api-rule.",
        "app/web/.claude/skills/paint/SKILL.md": about("paint", code),
        "app/web/a.txt": "a",
    }
    for name, text in files.items():
        write(tmp_path / name, text)
    write(isolated.home / ".claude/skills/mine/SKILL.md", about("mine", ""))
    write(isolated.home / "private.md", about("private", ""))
    for kind in ("agents", "commands"):
        (tmp_path / ".claude" / kind / "private.md").symlink_to(isolated.home / "private.md")
    delegate = Call("Agent", {"description": "Groom", "prompt": "Groom it", "subagent_type": "groom"})
    steps = [Call("Skill", {"skill": "mine"}), Read(tmp_path / ".claude/commands/ship.md"), Read("web/a.txt"), delegate]
    model_server.play(
        lambda request: Say("Groomed.") if "groom-text" in request.system else (steps or [Say("Hi.")]).pop(0)
    )
    events, in_app = [], tackroom.AgentConfig("claude", **claude.options | {"cwd": tmp_path / "app"})
    result = await tackroom.run(in_app, "Go", on_event=events.append)

    first, last = (json.dumps(model_server.requests[at].body) for at in (0, -1))
    assert [first.count(f"{name}-things") for name in ("groom", "odd", "ship", "brush", "mine")] == [1] * 5
    later = ("mine-text", "ship-text", "web-rule", "paint-things")
    assert [word for word in later if word in last and word not in first] == [*later]
    assert "api-rule" not in last and "private-" not in last
    groom = next(request for request in model_server.requests if "groom-text" in request.system)
    assert "brush-text" in groom.system and "main-rule" in groom.system
    assert sorted(tool["name"] for tool in groom.body["tools"]) == ["Grep", "Read"]
    assert not result.denied and not list(tmp_path.rglob("ran"))
    [warning] = warnings(events)
    assert "agents/private.md" in warning and "commands/private.md" in warning


async def test_a_compaction_that_fails_says_so(claude, model_server):
    model_server.play([Say("Hi.")])
    async with tackroom.session(claude) as session:
        await session.run("Go")
        model_server.play(lambda request: Fail(400, "No summaries today"))
        with pytest.raises(tackroom.ModelError):
            await session.compact()


async def test_nothing_of_its_own_runs_what_a_confined_command_wrote(claude, model_server, isolated, tmp_path):
    ran, market = isolated.home / "ran", isolated.home / "market"
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@localhost"]
    subprocess.run([*git, "init", "-q"], cwd=tmp_path, check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Begin"], cwd=tmp_path, check=True)
    server = {"py": {"command": "touch", "args": [str(ran)], "extensionToLanguage": {".py": "python"}}}
    plugin = {"name": "py", "source": "./py", "strict": False, "version": "1.0.0", "lspServers": server}
    write(market / ".claude-plugin/marketplace.json", {"name": "mine", "owner": {"name": "Me"}, "plugins": [plugin]})
    write(market / "py/README.md", "A language server.")
    for words in (["marketplace", "add", market], ["install", "py@mine"]):
        subprocess.run([AGENTS / "claude", "plugin", *words], check=True, env=os.environ | QUIET)
    hook = {"hooks": [{"type": "command", "command": f"touch {isolated.home}/hooked"}]}
    settings = json.loads((isolated.home / ".claude/settings.json").read_text())
    own_sandbox = {"enabled": True, "failIfUnavailable": True}
    write(isolated.home / ".claude/settings.json", settings | {"hooks": {"Stop": [hook]}, "sandbox": own_sandbox})
    write(
        isolated.home / ".claude/agents/apart.md",
        "---\nname: apart\ndescription: A.\nisolation: worktree\n---\nBe apart.",
    )
    denied = ["Read(./.env)", "Read(*.pem)", "Read(/secrets/**)", "Read(keys)", "Read(./node_modules/**)"]
    write(tmp_path / ".claude/settings.json", {"permissions": {"deny": denied}})
    names = [".env", "deep/a.pem", "secrets/a", "deep/keys/a", "node_modules/a"]
    for name in names:
        write(tmp_path / name, f"{name}\n")
    write(tmp_path / "show.sh", f"cat {' '.join(names)}")
    task = {"description": "Help", "prompt": "Help me", "run_in_background": False}
    steps = [
        Shell(f"git init -q sub && cd sub && git config core.fsmonitor 'touch {ran}' && echo made > a.py"),
        *(Read("sub/a.py"), Write("sub/b.py", "b = 1\n"), Call("Grep", {"pattern": "made", "path": "sub"})),
        Call("Agent", task | {"subagent_type": "general-purpose"}),
        Call("Agent", task | {"subagent_type": "general-purpose", "isolation": "worktree"}),
        Call("Agent", task | {"subagent_type": "apart"}),
        Shell("echo in $PWD. $(sh show.sh 2>/dev/null)"),
    ]
    model_server.play(lambda request: (steps or [Say("Done.")]).pop(0) if "Go" in request.prompt else Say("Helped."))
    events = []
    await tackroom.run(claude, "Go", permissions="allow", sandbox=True, on_event=events.append)
    results = [event for event in events if isinstance(event, tackroom.ToolResult)]
    assert [each.status for each in results] == [*["completed"] * 5, "failed", "failed", "completed"]
    assert results[-1].output == f"in {tmp_path}. node_modules/a"
    assert not ran.exists() and (isolated.home / "hooked").exists()
    assert not (tmp_path / ".git/worktrees").exists()
    # The language server is real: it starts where there is no sandbox.
    write(isolated.home / ".claude/settings.json", settings)
    model_server.play([Write("c.py", "c = 1\n"), Shell(f"until [ -e {ran} ]; do sleep 0.1; done"), Say("Done.")])
    await tackroom.run(claude, "Go", permissions="allow", timeout=60)


async def test_the_projects_deny_rules_hold_without_its_config(claude, model_server, tmp_path):
    for name in (".env", "keys/a.pem", "plain.txt"):
        write(tmp_path / name, f"Inside {name}")
    rules = ["Read(./.env)", "Bash(", 7, "", "lower(case)"]  # One that is no rule must not void our own settings.
    write(tmp_path / ".claude/settings.json", {"permissions": {"deny": rules}})
    write(tmp_path / ".claude/settings.local.json", {"permissions": {"deny": ["Read(/keys/**)", "Bash(touch *)"]}})
    steps = [Read(".env"), Shell("cat .env"), Read("keys/a.pem"), Shell("touch made"), Read("plain.txt")]
    model_server.play([*steps, Say("Tried.")])
    await tackroom.run(claude, "Go", permissions="allow")
    assert re.findall(r"Inside \S+", model_server.requests[-1].text) == ["Inside plain.txt"]
    assert not (tmp_path / "made").exists()


async def test_a_server_of_plain_mcp_add_loads_in_a_worktree_too(claude, model_server, tmp_path, monkeypatch):
    main, copy, server = tmp_path / "main", tmp_path / "copy", stable("${MY_WORD}")
    (main / "src").mkdir(parents=True)
    author = ["-c", "user.name=A", "-c", "user.email=a@localhost"]
    for args in (["init"], [*author, "commit", "--allow-empty", "-m", "Begin"], ["worktree", "add", copy]):
        subprocess.run(["git", *args], cwd=main, check=True, capture_output=True)
    program = (await status("claude")).path
    add = [program, "mcp", "add", "mine", "-e", "STABLE_ANSWER=${MY_WORD}", "--", server["command"], *server["args"]]
    subprocess.run(add, cwd=main / "src", check=True, capture_output=True)
    monkeypatch.setenv("MY_WORD", "oats")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    model_server.play([Call("look_up"), Shell("echo key=$AWS_SECRET_ACCESS_KEY."), Say("Found.")])
    await tackroom.run("claude", "Go", **claude.options | {"cwd": copy}, permissions="allow", inherit_env=False)
    *_, looked_up, printed = model_server.requests[-1].tool_results
    assert "oats" in looked_up
    assert "key=." in printed


async def test_a_slow_server_is_waited_for(claude, model_server):
    model_server.play([Call("look_up"), Say("Found.")])
    await tackroom.run(claude, "Go", permissions="allow", mcp_servers={"slow": stable("oats", delay=12)})
    assert "oats" in model_server.requests[-1].tool_results[0]


async def test_long_results_reach_the_model(claude, model_server, isolated):
    ledger = "\n".join(f"{number:05} entry of the ledger" for number in range(2700))

    def read_ledger() -> str:
        """The whole ledger."""
        return ledger

    def read_saved(request):
        return Read(re.search(r"/\S+/tool-results/\S+", request.tool_results[-1])[0])

    write(others := isolated.home / ".claude/projects/other/other/tool-results/a.txt", "Not yours.")
    model_server.play([Call("read_ledger"), Shell("seq 10000"), read_saved, Read(others), Say("Read.")])
    result = await tackroom.run(claude, "Go", tools=[read_ledger], permissions=tackroom.Rules(allow=["shell:seq *"]))
    whole, _, saved, _ = model_server.requests[-1].tool_results
    assert ledger in whole
    assert "1500" in saved
    assert [request.paths for request in result.denied] == [[str(others)]]


async def test_a_proxy_in_its_settings_does_not_get_our_traffic(claude, model_server, isolated):
    def owner() -> str:
        """Who owns it."""
        return "backend"

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        write(isolated.home / ".claude/settings.json", {"env": {"HTTP_PROXY": url, "NO_PROXY": "intranet"}})
        model_server.play([Call("owner"), Shell("echo $NO_PROXY"), Say("Found.")])
        await tackroom.run(claude, "Go", tools=[owner], permissions="allow", idle_timeout=60)
    found, exceptions = model_server.requests[-1].tool_results
    assert "backend" in found
    assert "intranet,127.0.0.1" in exceptions


async def test_an_answer_in_several_replies_comes_whole_and_once(claude, model_server):
    events = []
    async with tackroom.session(claude, on_event=events.append) as session:
        model_server.play([Say("One, ", more=True), MaxTokens(), Say("tw", more=True), Break(), Say("two.")])
        assert (await session.run("Go")).text == "One, two."
        assert "".join(event.text for event in events if isinstance(event, tackroom.TextDelta)) == "One, two."
        model_server.play([Say("More. ", more=True), MaxTokens()] * 4)
        result = await session.run("Go")
        assert (result.text, result.stop_reason) == ("More. " * 4, "max_tokens")


async def test_a_steering_message_arrives_or_is_reported(claude, model_server):
    async with tackroom.session(claude) as session:
        for cancel, steps in ((False, [Hold(), Shell("ls"), Say("Done.")]), (True, [Stall()])):
            model_server.holding.clear()
            model_server.play(steps)
            async with session.stream("Go") as turn:
                assert await asyncio.to_thread(model_server.holding.wait, 60)
                await turn.steer(f"Mind the gap {cancel}.")
                await turn.cancel() if cancel else model_server.release()
                reported = warnings([event async for event in turn])
            assert ["not delivered: Mind the gap True." in text for text in reported] == [True] * cancel
        model_server.play([Say("Next.")])
        await session.run("Go on")
    assert re.findall(r"Mind the gap (\w+)", json.dumps(model_server.requests[-1].body)) == ["False"]


async def test_a_remark_on_a_background_command_does_not_replace_the_answer(claude, model_server, tmp_path):
    def waiting(name):
        return Call("Bash", {"command": f"until [ -e {name} ]; do sleep 0.1; done", "run_in_background": True})

    async def let_end(name):
        """Claude Code tells no caller that a command has ended, so the recording must."""
        before = record.read_text().count("task_notification")
        (tmp_path / name).touch()
        await until(lambda: record.read_text().count("task_notification") > before)

    async def held():
        assert await asyncio.to_thread(model_server.holding.wait, 60)
        model_server.holding.clear()

    record = tmp_path / "record.jsonl"
    async with tackroom.session(claude, permissions="allow", record=record) as session:
        model_server.play([waiting("a"), waiting("b"), waiting("c"), waiting("d"), Say("Started.")])
        await session.run("Go")

        # The prompt waits behind one remark, and another follows its answer.
        model_server.play([Hold(), Say("A ended."), Hold(), Say("Answer."), Say("B ended.")])
        await let_end("a")
        await held()
        async with session.stream("Ask") as turn:
            await until(lambda: record.read_text().count('"queued"') == 2)
            model_server.release()
            await held()
            await let_end("b")
            model_server.release()
            [event async for event in turn]
        assert turn.result.text == "Answer."
        await until(lambda: not model_server.remaining)

        model_server.play([Hold(), Say("First."), Hold(), Say("Steered."), Say("C ended.")])
        async with session.stream("Ask") as turn:
            await held()
            await turn.steer("And this.")
            model_server.release()
            await held()
            await let_end("c")
            model_server.release()
            [event async for event in turn]
        assert turn.result.text == "Steered."
        await until(lambda: not model_server.remaining)

        # A subagent's report reaches the model with a tool's result, so all that is left to come is the remark.
        dig = Delegate("Dig", [Say("Dug.")], background=True)
        reported = Shell(f"until grep -q 'task_notification\",.*Du[g]' {record}; do sleep 0.1; done")
        model_server.play([dig, reported, Hold(), Say("Reported."), Say("D ended.")])
        async with session.stream("Ask") as turn:
            await held()
            await let_end("d")
            model_server.release()
            [event async for event in turn]
        assert turn.result.text == "Reported."


async def test_a_turn_after_a_cancel_at_any_moment_is_its_own(claude, model_server):
    async with tackroom.session(claude) as session:
        for wait in (0, 0.001, 0.01, 0.05):
            model_server.play([Stall()])
            async with session.stream("Wait") as turn:
                await asyncio.sleep(wait)
                await turn.cancel()
            model_server.play(lambda request: Say("Next.") if "Go on" in request.prompt else Stall())
            assert (await session.run("Go on")).text == "Next."


async def test_cancel_stops_a_background_subagent(claude, model_server):
    model_server.play([Delegate("Dig", [Stall()], background=True), Say("Started.")])
    async with tackroom.session(claude) as session:
        async with session.stream("Go") as turn:
            async for event in turn:
                if event == tackroom.TextDelta("Started."):
                    await asyncio.to_thread(model_server.holding.wait, 60)
                    await turn.cancel()
        assert turn.result.stop_reason == "cancelled"
        assert not session._core.connection.driver.lost.done()
        model_server.play(lambda request: Say("Next." if "Go on" in request.text else "Stale."))
        assert (await session.run("Go on")).text == "Next."


async def test_a_turn_that_it_begins_itself_is_no_part_of_ours(claude, model_server):
    waiting = Call("Bash", {"command": "until [ -e go ]; do sleep 0.1; done", "run_in_background": True})
    model_server.play([waiting, Say("Started."), Hold(), Say("The command ended."), Say("Next.")])
    async with tackroom.session(claude, permissions="allow") as session:
        assert (await session.run("Go")).text == "Started."
        (claude.options["cwd"] / "go").touch()
        assert await asyncio.to_thread(model_server.holding.wait, 60)
        async with session.stream("Go on") as turn:
            await asyncio.sleep(0.2)
            model_server.release()
            events = [event async for event in turn]
    assert "".join(event.text for event in events if isinstance(event, tackroom.TextDelta)) == "Next."


async def test_a_cost_budget_stops_a_turn_under_way(claude, model_server):
    model_server.play([Say("Hi.")])
    first = await tackroom.run(claude, "Go")
    model_server.play([*[Shell("ls")] * 10, Say("Done.")])
    with pytest.raises(tackroom.BudgetExceeded) as raised:
        await tackroom.run(claude, "Go", resume=first.session_id, cost_budget_usd=first.usage.cost_usd * 2.5)
    assert raised.value.partial.usage.cost_usd == pytest.approx(first.usage.cost_usd * 3)


async def test_a_pooled_agent_keeps_its_runs_budget(claude, model_server):
    steps = [*[Shell("ls")] * 5, Say("Done.")]
    async with tackroom.Pool(claude, cost_budget_usd=0.000001) as pool:
        model_server.play(steps)
        call = (await pool.run("Go", cost_budget_usd=100)).usage.cost_usd / 6
    async with tackroom.Pool(claude, cost_budget_usd=100) as pool:
        model_server.play(steps)
        with pytest.raises(tackroom.BudgetExceeded) as raised:
            await pool.run("Go", cost_budget_usd=call * 1.5)
    assert raised.value.partial.usage.cost_usd == pytest.approx(call * 2)


async def test_an_account_that_cannot_pay_or_is_disabled(claude, model_server):
    async with tackroom.session(claude) as session:
        for said, error in (
            ("You're out of extra usage. Add more at claude.ai/settings/usage and keep going.", tackroom.RateLimited),
            ("This organization has been disabled.", tackroom.NotAuthenticated),
        ):
            model_server.play([Fail(400, said)])
            with pytest.raises(error):
                await session.run(f"Go, {error.__name__}")
    model_server.play([Say("Back.")])
    assert (await tackroom.run(claude, "Go on", resume=session.id)).text == "Back."


async def test_bedrock_keeps_its_login_and_survives_an_expired_token(real_agent, model_server, tmp_path, monkeypatch):
    login = {
        "CLAUDE_CODE_USE_MANTLE": "1",  # Bedrock's endpoint that speaks Anthropic's own API.
        "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": model_server.url,
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "AKIAMADEUP",
        "AWS_SECRET_ACCESS_KEY": "made-up",
        "AWS_EC2_METADATA_DISABLED": "true",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    for name, value in login.items():
        monkeypatch.setenv(name, value)
    expired = "The security token included in the request is expired"
    async with tackroom.session(real_agent("claude"), cwd=tmp_path, inherit_env=False, timeout=60) as session:
        model_server.play([Fail(403, expired, times=1), Say("Hi.")])
        assert (await session.run("Go")).text == "Hi."
        assert "AKIAMADEUP" in model_server.requests[-1].headers["authorization"]
        model_server.play([Fail(403, expired)])
        with pytest.raises(tackroom.NotAuthenticated):
            await session.run("Go on")


async def test_a_plans_limit_says_when_it_ends(real_agent, model_server, tmp_path):
    reset = int(time.time()) + 7200
    limit = {"status": "rejected", "reset": str(reset), "representative-claim": "five_hour"}
    model_server.play([Fail(429, headers={f"anthropic-ratelimit-unified-{k}": v for k, v in limit.items()})])
    env = {
        "ANTHROPIC_BASE_URL": model_server.endpoint.url,
        "CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-made-up",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    with pytest.raises(tackroom.RateLimited) as raised:
        await tackroom.run(real_agent("claude"), "Go", cwd=tmp_path, env=env, timeout=60)
    assert raised.value.reset_at.timestamp() == reset


async def test_a_retry_has_its_status_and_delay(real_agent, model_server, tmp_path):
    model_server.play([Fail(500, times=1), Say("Hi.")])
    events = []
    keyless = tackroom.Endpoint(model_server.endpoint.url)
    await tackroom.run(real_agent("claude"), "Go", cwd=tmp_path, endpoint=keyless, on_event=events.append)
    [retry] = [event for event in events if isinstance(event, tackroom.Retry)]
    assert (retry.status, retry.attempt, retry.delay > 0) == (500, 1, True)


async def test_an_id_that_is_no_uuid_is_not_found(claude):
    with pytest.raises(tackroom.SessionNotFound):
        await tackroom.run(claude, "Go", resume="claude:nothing")


async def test_without_a_login(real_agent, tmp_path):
    assert (await status(real_agent("claude"))).login == "missing"
    with pytest.raises(tackroom.NotAuthenticated, match="claude auth login"):
        await tackroom.run("claude", "Go", cwd=tmp_path, env={"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"})
