"""The board's rules and features, the same on both databases."""

import contextlib

import pytest

from tackroom.board import BoardError, LineComment
from tackroom.board._ledger import Ledger, WorkLog
from tackroom.board._tools import board_tools


@contextlib.contextmanager
def refused(board, rule):
    before = board.cursor(), board.tasks()
    with pytest.raises(BoardError, match=f"rule: {rule}") as caught:
        yield
    assert caught.value.rule == rule
    assert (board.cursor(), board.tasks()) == before


def worker(board, name, lease=600):
    ledger = Ledger(board, name)
    ledger.join("host", 1, lease, [])
    return ledger


def test_a_task_from_todo_to_done_frees_the_one_after_it(board):
    lead, builder = board.member("lead"), board.member("builder")
    first = lead.add("Parse the config", description="TOML", labels=["core"])
    second = lead.add("Use the config", after=[first.id], priority="urgent")
    with refused(board, "blocked"):
        builder.move(second.id, "in_progress")
    assert builder.claim().id == first.id
    assert builder.claim() is None
    with refused(board, "one_owner"):
        lead.move(first.id, "in_progress")
    with refused(board, "one_owner"):
        lead.move(first.id, "review")
    with refused(board, "transition"):
        builder.move(first.id, "done")
    builder.move(first.id, "review")
    with refused(board, "self_approval"):
        builder.approve(first.id)
    with refused(board, "one_owner"):
        builder.assign(first.id, "someone else")
    with refused(board, "approval"):
        builder.move(first.id, "done")
    assert lead.approve(first.id).column == "done"
    assert builder.claim().id == second.id
    assert [task.id for task in board.tasks(label="core")] == [first.id]
    assert [event.id for event in board.events(after=0)] == list(range(1, board.cursor() + 1))


def test_claims_go_by_priority_then_order_and_respect_owners(board):
    lead, builder = board.member("lead"), board.member("builder")
    low, first, second = lead.add("low", priority="low"), lead.add("first"), lead.add("second")
    lead.add("not yours", priority="urgent", owner="other")
    lead.add("not yet", priority="urgent", column="backlog")
    mine = lead.add("yours", priority="high", owner="builder")
    lead.move(second.id, "todo", before=first.id)
    assert [task.id for task in iter(builder.claim, None)] == [mine.id, second.id, first.id, low.id]


def test_order_survives_more_drags_than_there_is_room_between_two_tasks(board):
    lead = board.member("lead")
    order = [lead.add(str(number)).id for number in range(4)]
    for _ in range(20):
        lead.move(order[-1], "todo", before=order[1])
        order.insert(1, order.pop())
        assert [task.id for task in board.tasks(column="todo")] == order
    todo = board.kanban(limit=2)[1]
    assert (todo.count, [task.id for task in todo.tasks]) == (4, order[:2])


def test_no_cycle(board):
    lead = board.member("lead")
    first = lead.add("first")
    last = lead.add("third", after=[lead.add("second", after=[first.id]).id])
    for other in (first, last):
        with refused(board, "cycle"):
            lead.update(first.id, after=[other.id])
    with refused(board, "not_found"):
        lead.add("fourth", after=[last.id + 1])


def test_an_approval_is_for_one_commit(board):
    lead, builder = board.member("lead"), board.member("builder")
    lead.add("task")
    task = builder.submit(builder.claim().id, commit="aaa", diff="+a")
    assert lead.approve(task.id, commit="aaa").approved_by == "lead"
    assert builder.submit(task.id, commit="bbb", diff="+b").approved_by is None
    assert board.diff(task.id) == "+b"
    with refused(board, "approval"):
        builder.move(task.id, "done")
    with refused(board, "stale_commit"):
        lead.approve(task.id, commit="aaa")
    assert lead.request_changes(task.id, "Add a test").column == "in_progress"
    assert [message.text for message in builder.inbox()] == ["Add a test"]
    builder.submit(task.id, commit="ccc")
    lead.approve(task.id)
    assert builder.move(task.id, "done").column == "done"
    assert [(review.commit, review.verdict) for review in board.reviews(task.id)] == [
        ("aaa", "approved"),
        ("bbb", "changes_requested"),
        ("ccc", "approved"),
    ]


def test_a_stale_attempt_cannot_write_even_under_the_same_name(board):
    lead, builder = board.member("lead"), board.member("builder")
    task = lead.add("task")
    stale = builder.during(builder.claim())
    lead.move(task.id, "todo")
    current = builder.during(builder.claim())
    for write in (lambda: stale.move(task.id, "review"), lambda: stale.comment(task.id, "hello")):
        with refused(board, "stale_attempt"):
            write()
    assert current.move(task.id, "review").attempt == 2


def test_a_lapsed_lease_is_taken_over_and_never_comes_back(board):
    task = board.member("lead").add("task")
    lapsed, live = worker(board, "lapsed", lease=-1), worker(board, "live")
    attempt = lapsed.claim("builder")
    old = WorkLog(lapsed, "builder", attempt)
    request = old.ask("question", "Which?", {})
    assert old.hold("merge", "merging")
    assert [found.job for found in live.abandoned()] == [attempt.job]
    assert old.request(request).status == "withdrawn"
    new = WorkLog(live, "builder", live.take(task.id, attempt.job))
    assert new.hold("merge", "merging")
    assert not lapsed.renew(600)
    for write in (lambda: old.member.submit(task.id, commit="a"), lambda: lapsed.take(task.id, attempt.job)):
        with refused(board, "stale_attempt"):
            write()
    new.member.submit(task.id, commit="b")
    board.member("lead").approve(task.id)
    with refused(board, "one_owner"):  # it has not been merged
        board.member("lead").move(task.id, "done")


def test_messages_requests_attachments_and_spend(board):
    lead, builder = board.member("lead"), board.member("builder")
    task = lead.add("task")
    ledger = worker(board, "worker")
    work_log = WorkLog(ledger, "builder", ledger.claim("builder"))
    lead.comment(task.id, "Mind the BOM")
    lead.send("builder", "And CRLF")
    first, second = builder.inbox()
    lead.mark_read([second.id])  # not the lead's to mark
    builder.mark_read([first.id])
    assert (first.task_id, builder.inbox()) == (task.id, [second])
    assert board.read_attachment(lead.attach(task.id, "../a.bin", b"\0\xff").id) == b"\0\xff"

    request = work_log.ask("permission", "rm\0 -r build", {"command": "rm\0"})
    assert board.requests()[0].detail == {"command": "rm\0"}
    with refused(board, "self_approval"):
        builder.allow(request)
    assert lead.deny(request, "No").answer == "No"
    with refused(board, "answered"):
        lead.allow(request)

    row = work_log.record_spend(None, 4, 0.2, None, final=False)
    work_log.record_spend(None, 10, 0.5, row, final=True)
    work_log.record_spend(None, 5, None, None, final=True)
    assert [(spend.turns, spend.tokens, spend.cost_usd) for spend in board.spend()] == [(2, 15, None)]


def test_limits_and_text_that_no_database_takes(board):
    lead = board.member("lead")
    task = lead.add("x" * 200, description="y" * 100_000)
    lead.attach(task.id, "full", bytes(10 * 2**20))
    for rule, write in [
        ("limit", lambda: lead.add("x" * 201)),
        ("limit", lambda: lead.add("x", description="y" * 100_001)),
        ("limit", lambda: lead.comment(task.id, "y" * 100_001)),
        ("limit", lambda: lead.attach(task.id, "over", bytes(10 * 2**20 + 1))),
        ("invalid", lambda: lead.add(" ")),
        ("invalid", lambda: lead.add("two\nlines")),
        ("invalid", lambda: lead.add("x", description="\0")),
        ("invalid", lambda: lead.add("\ud800")),
        ("invalid", lambda: lead.add("x", priority="soon")),
        ("invalid", lambda: lead.add("x", labels="bug")),
        ("not_found", lambda: lead.move(2**70, "todo")),
    ]:
        with refused(board, rule):
            write()


def test_atomic_writes_all_or_nothing(board):
    lead = board.member("lead")
    with refused(board, "invalid"), board.atomic():
        lead.add("first")
        lead.add("")


def test_only_a_person_finishes_a_task_unreviewed_and_that_is_recorded(board):
    person, builder = board.member("lead", person=True), board.member("builder")
    mine, theirs = person.add("Mine"), person.add("Theirs", owner="builder")
    later = person.add("Later", after=[theirs.id])
    for rule, member, task in (
        ("approval", builder, theirs),
        ("one_owner", person, theirs),
        ("blocked", person, later),
    ):
        with refused(board, rule):
            member.finish(task.id)
    assert person.finish(mine.id, "By hand").column == "done"
    [record] = board.reviews(mine.id)
    assert (record.member, record.verdict, record.text, record.by_person) == ("lead", "finished", "By hand", True)
    assert not [name for name in board_tools(board, builder) if "finish" in name]


def test_a_commit_that_needs_a_person_is_not_done_on_an_agents_word(board):
    person, ledger = board.member("lead", person=True), worker(board, "one")
    person.add("Build it")
    log = WorkLog(ledger, "builder", ledger.claim("builder"))
    log.submit("a" * 40, "+one", needs_person=True)
    board.member("judge").approve(1)
    for rule, act in (
        ("approval", lambda: log.member.move(1, "done")),
        ("stale_commit", lambda: person.approve(1)),
        ("one_owner", lambda: person.finish(1)),
    ):
        with refused(board, rule):
            act()
    person.approve(1, commit="a" * 7)
    log.require_person()
    assert log.member.move(1, "done").approved_by == "lead"


def test_comments_on_lines_reach_the_owner_as_one_review(board):
    builder = board.member("builder")
    builder.move(builder.add("Build it").id, "in_progress")
    builder.submit(1, commit="abc")
    comments = [LineComment("a.py", 3, "Why?", code="x = 1"), LineComment("b.py", 9, "Keep it", removed=True)]
    board.member("lead").request_changes(1, comments=comments)
    assert list(board.reviews(1)[0].comments) == comments
    [message] = builder.inbox()
    assert message.text == "a.py, line 3:\n> x = 1\n\nWhy?\n\nb.py, removed line 9:\nKeep it"


def test_a_search_finds_words_in_any_case_and_takes_signs_as_text(board):
    lead = board.member("lead")
    lead.add("Größe 100%", labels=["Docs"])
    lead.add("Other", description="of 1000 GRÖSSEN", priority="high")
    found = {words: [task.id for task in board.tasks(search=words)] for words in ("100%", "DOCS 100", "#2", "_", "100")}
    assert found == {"100%": [1], "DOCS 100": [1], "#2": [2], "_": [], "100": [1, 2]}
    assert [lane.count for lane in board.kanban(priority="high")] == [0, 1, 0, 0, 0, 0]
