from datetime import UTC, datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from tackroom import Notice, Retry, TextDelta, ThinkingDelta, ToolCall
from tackroom._transcript import Entry, joined

WORDS = st.text("ab ", min_size=1, max_size=4)
STEPS = st.one_of(
    st.builds(TextDelta, WORDS, st.sampled_from([None, None, "one", "two"])),
    st.builds(ThinkingDelta, WORDS, st.none()),
    st.sampled_from([Notice("Slow"), ToolCall("id", "read", "Read", "Read it")]),
    st.integers(0, 6),
)


def said_by(speaker, entries):
    return "".join(e.item.text for e in entries if isinstance(e.item, TextDelta) and e.item.parent_id == speaker)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(STEPS, max_size=20), st.integers(0, 20))
def test_each_speakers_words_stay_its_own_however_the_entries_are_batched(steps, cut):
    """A number stands for a retry that discards so many characters."""
    entries, said = [], dict.fromkeys([None, "one", "two"], "")
    for step in steps:
        if isinstance(step, int):
            kept = max(len(said[None]) - step, 0)
            step, said[None] = Retry("Broken", discarded=said[None][kept:]), said[None][:kept]
        elif isinstance(step, TextDelta):
            said[step.parent_id] += step.text
        entries.append(Entry(len(entries), datetime.now(UTC), step))
    for whole in (joined(entries), joined(joined(entries[:cut]) + joined(entries[cut:]))):
        assert {speaker: said_by(speaker, whole) for speaker in said} == said
