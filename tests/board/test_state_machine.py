"""Random members do random things, and a small model says which of them the board must refuse."""

import graphlib
import random
from dataclasses import dataclass, field

import pytest

from tackroom.board import COLUMNS, BoardError

pytestmark = pytest.mark.slow

NAMES = ["backend", "bo", "cy"]
MOVES = {
    "backlog": {"todo", "in_progress", "cancelled"},
    "todo": {"backlog", "in_progress", "cancelled"},
    "in_progress": {"backlog", "todo", "review", "cancelled"},
    "review": {"backlog", "todo", "in_progress", "done", "cancelled"},
    "done": {"todo"},
    "cancelled": {"backlog", "todo"},
}
ACTIVE = {"in_progress", "review"}


@dataclass
class Card:
    column: str = "todo"
    owner: str | None = None
    commit: str | None = None
    approved: bool = False
    attempt: int = 0
    after: set = field(default_factory=set)


class Model:
    """Each method returns the rule that refuses the step, or carries it out."""

    def __init__(self):
        self.cards = {}

    def is_blocked(self, card):
        return any(self.cards[other].column != "done" for other in card.after)

    def move(self, card, who, to):
        starts = to == "in_progress" and card.column not in ACTIVE
        if to not in MOVES[card.column]:
            return "transition"
        if starts and self.is_blocked(card):
            return "blocked"
        if (starts or to == "review") and card.owner not in (None, who):
            return "one_owner"
        if to == "done" and not card.approved:
            return "approval"
        if starts:
            card.owner, card.commit, card.attempt = who, None, card.attempt + 1
        if to in ("backlog", "todo") and card.column not in ("backlog", "todo"):
            card.owner = None
        card.column, card.approved = to, to == "done"
        return None

    def submit(self, card, who, commit):
        if rule := self.move(card, who, "review") if card.column != "review" else card.owner != who and "one_owner":
            return rule
        card.approved, card.commit = card.approved and card.commit == commit, commit
        return None

    def approve(self, card, who, commit):
        if card.column != "review":
            return "transition"
        if card.owner == who:
            return "self_approval"
        if commit not in (None, card.commit):
            return "stale_commit"
        card.approved = True
        return None if card.commit else self.move(card, who, "done")

    def depend(self, task_id, after):
        graph = {other: card.after for other, card in self.cards.items()} | {task_id: after}
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError:
            return "cycle"
        self.cards[task_id].after = after
        return None


def test_the_board_agrees_with_the_model(board):
    chance, model, outcomes, bound = random.Random(5), Model(), set(), []
    for number in range(6):
        model.cards[board.member("backend").add(f"task {number}").id] = Card()

    def step():
        """Returns what the model expects, and the same step on the board."""
        task_id = chance.choice(list(model.cards))
        if chance.random() < 0.5:  # or few tasks would get as far as a review
            task_id = chance.choice([i for i, card in model.cards.items() if card.column in ACTIVE] or [task_id])
        card = model.cards[task_id]
        who = chance.choice([*NAMES, card.owner or "backend"])
        member, commit = board.member(who), chance.choice(["aaa", "bbb"])
        match chance.choice(["move"] * 4 + ["submit", "approve"] * 2 + ["depend", "during"]):
            case "move":
                to = chance.choice([c for c in (*COLUMNS, "in_progress", "review", "done") if c != card.column])
                return model.move(card, who, to), lambda: member.move(task_id, to)
            case "submit":
                return model.submit(card, who, commit), lambda: member.submit(task_id, commit=commit)
            case "approve":
                commit = chance.choice([commit, None])
                return model.approve(card, who, commit), lambda: member.approve(task_id, commit=commit)
            case "depend":
                after = set(chance.sample(list(model.cards), chance.choice([0, 0, 1, 2])))
                return model.depend(task_id, after), lambda: member.update(task_id, after=after)
        bound.append(board.task(task_id))
        then = chance.choice(bound[-3:])
        now = model.cards[then.id]
        is_open = now.attempt == then.attempt and now.column in ACTIVE
        return None if is_open else "stale_attempt", lambda: member.during(then).comment(then.id, "hello")

    for number in range(500):
        expected, act = step()
        try:
            act()
            rule = None
        except BoardError as error:
            rule = error.rule
        assert rule == expected, number
        outcomes.add(rule)
        assert {
            task.id: Card(task.column, task.owner, task.commit, bool(task.approved_by), task.attempt, set(task.after))
            for task in board.tasks()
        } == model.cards, number
        if number % 10 == 0:  # the counts that are kept for speed
            assert all(lane.count == len(lane.tasks) for lane in board.kanban())
            ready = [i for i, card in model.cards.items() if card.column == "todo" and not model.is_blocked(card)]
            task = board.member("cy").claim()
            assert task.id in ready if task else not ready
            if task:
                model.move(model.cards[task.id], "cy", "in_progress")

    rules = {"transition", "blocked", "cycle", "one_owner", "self_approval", "approval", "stale_commit"}
    assert outcomes == {None, "stale_attempt", *rules}
