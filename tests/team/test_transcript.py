from tackroom import Notice, Retry, TextDelta
from tackroom._team.transcript import Transcript, briefing
from tackroom.board._ledger import Ledger, WorkLog


def test_text_that_a_retry_discarded_is_shown_and_handed_over_once(project):
    project.lead.add("Build it")
    ledger, transcript = Ledger(project.board, "worker"), Transcript()
    ledger.join("host", 1, 30, [])
    work_log = WorkLog(ledger, "builder", ledger.claim("builder"))
    transcript.prompt("Go")
    events = [TextDelta("Kept. Brok"), Notice("Slow"), TextDelta("en st"), TextDelta("art")]
    for event in [*events, Retry("cut", discarded="Broken start"), TextDelta("Whole answer.")]:
        transcript.add(event)
        work_log.record_transcript(transcript.take())
    for text in (project.command("show", "1", "--transcript"), briefing(project.board.transcript(1), [])):
        assert "Kept." in text and "Whole answer." in text and "Brok" not in text and "en st" not in text
