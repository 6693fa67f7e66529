import asyncio
import contextlib
import itertools
import os
import resource
import sqlite3
import stat
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tackroom
from tackroom import Done, Notice, TextDelta, UsageUpdate, history
from tackroom._process.secrets import Secrets
from tackroom.history import Answered, Failed, Prompted, Undone
from tackroom.history._masking import Masker
from tackroom.testing import Fail, FakeAgent, Hold, Say, Shell, Write

pytestmark = pytest.mark.slow

SECRET = "sk-made-up-0123456789"


@pytest.fixture
def store(isolated):
    return isolated.home / ".local/share/tackroom/history.db"


@pytest.fixture
def repo(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path / "repo"], check=True)
    return tmp_path / "repo"


def items(id, kind=object, **how):
    return [entry.item for entry in history.read(id, **how) if isinstance(entry.item, kind)]


def echo(request):
    return Say(request.text)


async def test_it_keeps_prompts_events_decisions_checks_and_diffs_and_finds_them_again(repo, store):
    fake = FakeAgent([Say("Not kept")])
    await tackroom.run(fake, "Off by default", cwd=repo)
    assert not store.exists()

    fake.play([Write("a.txt", "one\n"), Shell("touch b"), Say("Größe ", more=True), Say("done"), Fail(400, "Bad")])
    options = {"cwd": repo, "history": True, "track_changes": True, "sandbox": False}
    began = datetime.now(UTC)

    def approve(request):
        return request.kind == "edit" or tackroom.Deny("No commands")

    async with tackroom.session(fake, permissions=approve, **options) as session:
        result = await session.run("Write the walnut", until="test -f a.txt")
        with pytest.raises(tackroom.ModelError):
            await session.run("Now 100% fail")

    [stored] = history.sessions()
    assert (stored.title, stored.turns, stored.cwd, stored.running) == ("Write the walnut", 2, str(repo), False)
    assert (stored.session_id, stored.expires) == (result.session_id, False)
    entries = history.read(result.session_id)
    assert entries == history.read(stored.id[:3].upper())
    assert began <= entries[0].at <= entries[-1].at <= datetime.now(UTC)
    assert [(each.allow, each.text) for each in items(stored.id, Answered)] == [(True, ""), (False, "No commands")]
    assert items(stored.id, TextDelta) == [TextDelta("Größe done")]
    assert items(stored.id, tackroom.Check) == result.checks != []
    assert items(stored.id, Done) == [Done(result)] and "+one" in result.diff
    prompt, *_, failure = items(stored.id, turns=slice(-1, None))
    assert (prompt, failure.error, failure.code) == (Prompted("Now 100% fail"), "ModelError", "model_error")

    for words, count in {"WALNUT": 1, "grösse a.txt": 1, "100%": 1, "walnut pear": 0, "1_0": 0, "' OR 1 --": 0}.items():
        assert len(history.sessions(search=words)) == count, words
    assert history.sessions(cwd=repo.parent) == history.sessions(offset=1) == []
    assert stat.S_IMODE(store.stat().st_mode) == 0o600

    history.delete(stored.id)
    assert not any(b"walnut" in file.read_bytes() for file in store.parent.glob("history*"))
    with pytest.raises(tackroom.SessionNotFound, match="no stored conversation"):
        history.read(stored.id)


async def test_it_masks_secrets_even_in_pieces(repo, store):
    fake = FakeAgent([Shell("echo $MY_TOKEN"), Say(SECRET[:9], more=True), Hold(), Say(f"{SECRET[9:]} is it, sk")])
    env = {"MY_TOKEN": SECRET, "DB_PASSWORD": "completed"}
    async with tackroom.stream(fake, f"Use {SECRET}", cwd=repo, env=env, permissions="allow", history=True) as turn:
        async for event in turn:
            if event == TextDelta(SECRET[:9]):
                while not items(history.sessions()[0].id, tackroom.ToolResult):
                    await asyncio.sleep(0.05)
                await asyncio.to_thread(fake.holding.wait)
                fake.release()
    [stored] = history.sessions()
    assert (stored.title, turn.result.text) == ("Use ***", f"{SECRET} is it, sk")
    assert items(stored.id, TextDelta) == [TextDelta("*** is it, sk")]
    assert [(each.status, each.output.strip()) for each in items(stored.id, tackroom.ToolResult)] == [
        ("completed", "***")
    ]
    assert not any(part.encode() in store.read_bytes() for part in (SECRET[:9], SECRET[9:]))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(["abcabd", "abc", "ab", "d", " "]), max_size=8), st.sets(st.integers(0, 40)))
def test_however_a_message_is_cut_it_is_stored_as_if_it_were_whole(words, cuts):
    (secrets := Secrets()).add(["abcabd"])
    text, masker, ends, rows = "".join(words), Masker(secrets), [0, *sorted(cuts), 99], []
    for start, end in itertools.pairwise(ends):
        rows += masker.rows([TextDelta(text[start:end]), UsageUpdate(tackroom.Usage())], datetime.now(UTC))
    rows += masker.rows([Failed("end", "")], datetime.now(UTC))
    pieces = [row.data.decode().split('"')[7] for row in rows if b"text_delta" in row.data]
    assert "".join(pieces) == text.replace("abcabd", "***")


async def test_it_goes_on_natively_or_else_from_a_briefing_that_it_announces(repo):
    fake, events = FakeAgent(echo), []
    await tackroom.run(fake, "The word is plum", cwd=repo, history=True)
    [stored] = history.sessions()
    options = {"history": True, "resume": stored.id[:6], "on_event": events.append}
    fake.play([Write("here", ""), Say("Done")])
    await tackroom.run(fake, "Second", permissions="edit", **options)
    assert fake.prompts[-1] == "Second" and "plum" in fake.requests[-1].text and (repo / "here").exists()
    assert not any(isinstance(event, Notice) for event in events)

    forgetful = FakeAgent(echo)
    async with tackroom.session(forgetful, **options) as session:
        await session.run("Third")
        await session.run("Fourth")
    assert "User: The word is plum" in forgetful.prompts[0] and forgetful.prompts[1] == "Fourth"
    assert ["told the conversation" in event.text for event in events if isinstance(event, Notice)] == [True]
    assert [each.text for each in items(stored.id, Prompted)] == ["The word is plum", "Second", "Third", "Fourth"]

    for _ in range(2):  # A mistyped id is no conversation to go on from, even once its failure is stored.
        with pytest.raises(tackroom.SessionNotFound):
            await tackroom.run(fake, "Hi", cwd=repo, history=True, resume="fake:mistyped")


async def test_a_resumed_session_undoes_earlier_turns_and_the_agent_is_told_once(repo):
    fake = FakeAgent([Write("a", "1"), Say("One"), Write("b", "2"), Say("Two"), Say("Noted"), Say("Again")])
    options = {"cwd": repo, "history": True, "track_changes": True, "permissions": "edit"}
    async with tackroom.session(fake, **options) as session:
        await session.run("First")
        id = (await session.run("Second")).session_id
    async with tackroom.session(fake, resume=id, **options) as session:
        assert [await session.undo(), await session.undo(), await session.redo()] == [["b"], ["a"], ["a"]]
    assert sorted(os.listdir(repo)) == [".git", "a"]
    for prompt in ("Third", "Fourth"):
        await tackroom.run(fake, prompt, resume=id, **options)
    assert "took back the changes of an earlier turn, in: b" in fake.prompts[-2] and fake.prompts[-1] == "Fourth"
    assert items(id, Undone) == [Undone(2, ["b"]), Undone(1, ["a"]), Undone(1, ["a"], redo=True)]


async def test_a_pool_stores_each_conversation_apart_in_the_file_that_is_named(repo, tmp_path):
    file = tmp_path / "mine.db"
    async with tackroom.Pool(FakeAgent(echo), cwd=repo, history=file) as pool:
        await asyncio.gather(pool.run("One"), pool.run("Two"), pool.run("Not kept", history=False))
    assert sorted(each.title for each in history.sessions(file=file)) == ["One", "Two"]
    assert history.sessions() == []


@pytest.mark.parametrize("content", [None, b"This is no database, but it is somebody's file."])
async def test_a_store_that_cannot_be_opened_costs_only_a_notice(repo, store, content):
    store.parent.mkdir(parents=True)
    store.write_bytes(content) if content else store.mkdir()
    fake, events = FakeAgent([Write("a", "1"), Say("One"), Say("Two")]), []
    options = {"track_changes": True, "permissions": "edit", "on_event": events.append}
    async with tackroom.session(fake, cwd=repo, history=True, **options) as session:
        assert [(await session.run(prompt)).text for prompt in ("First", "Second")] == ["One", "Two"]
        assert await session.undo() == ["a"]
    assert [str(store) in event.text for event in events if isinstance(event, Notice)] == [True]
    assert content is None or store.read_bytes() == content


async def test_what_a_full_disk_kept_out_is_written_once_there_is_room(repo):
    fake, usual = FakeAgent([Say("One"), Say("Two"), Say("Three")]), resource.getrlimit(resource.RLIMIT_FSIZE)
    events = []
    async with tackroom.session(fake, cwd=repo, history=True, on_event=events.append) as session:
        await session.run("First")
        async with session.stream("Second") as turn:
            await asyncio.sleep(0)
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, usual[1]))
            try:
                async for _ in turn:
                    pass
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        await session.run("Third")
    assert ["not being saved" in event.text for event in events if isinstance(event, Notice)] == [True]
    [stored] = history.sessions()
    assert [each.result.text for each in items(stored.id, Done)] == ["One", "Two", "Three"] and not stored.running


def test_the_files_of_format_1_move_in_whole_unless_they_are_in_use_or_damaged(store):
    (store.parent / "conversations").mkdir(parents=True)
    sample = (Path(__file__).parents[1] / "stored/conversations-1.sql").read_text()

    def earlier(name, id, more=""):
        database = sqlite3.connect(store.parent / name)
        database.executescript(f"PRAGMA journal_mode = WAL; {sample.replace('5f0c', id)}; {more}")
        return database

    earlier("acp.db", "aa01").close()
    earlier("conversations/one.db", "aa02").close()
    earlier("conversations/damaged.db", "aa03", "UPDATE events SET data = x'00' WHERE id = 2").close()
    with contextlib.closing(earlier("conversations/in-use.db", "bb04")):
        assert {each.id: each.source for each in history.sessions()} == {"aa01": "editor", "aa02": "server"}
    assert len(history.sessions(search="hello")) == 3
    assert sorted(path.name for path in store.parent.rglob("*") if path.is_file()) == ["damaged.db", "history.db"]

    entries, [stored, *_] = history.read("bb"), history.sessions()
    assert [(entry.number, entry.turn) for entry in entries] == [(1, 1), (2, 1), (3, 1)]
    assert (entries[1].item, entries[2].item.result.usage.input_tokens) == (TextDelta("Hello"), 100)
    assert (stored.session_id, stored.expires, stored.title) == ("claude:0d2a", False, "Greet me")
    assert datetime(2026, 12, 25, 12, tzinfo=UTC) - stored.updated_at == timedelta(0)
    with pytest.raises(tackroom.InvalidInput, match="aa01, aa02"):
        history.read("aa")


@pytest.mark.real
@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
async def test_a_real_agent_resumes_from_the_history_and_is_briefed_once_its_session_is_gone(
    name, model_server, repo, store
):
    model_server.play([Say("Noted"), Say("Resumed"), Say("Briefed")])
    options = {"cwd": repo, "endpoint": model_server.endpoint, "history": True}
    await tackroom.run(name, "The word is plum", **options)
    [stored] = history.sessions()
    await tackroom.run("auto", "Again", resume=stored.id, **options)
    assert "plum" in model_server.requests[-1].text and "<history>" not in model_server.requests[-1].text

    with contextlib.closing(sqlite3.connect(store)) as database, database:
        database.execute("UPDATE conversations SET session_id = agent || ':5f0c1a52-0000-4000-8000-000000000000'")
    result = await tackroom.run(name, "Which word?", resume=stored.id, **options)
    assert result.text == "Briefed" and "User: Again\n\nAgent: Resumed" in model_server.requests[-1].text
    assert [(each.turns, each.session_id) for each in history.sessions()] == [(3, result.session_id)]
