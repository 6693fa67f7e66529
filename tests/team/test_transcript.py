from tackroom import Notice, Retry, TextDelta
from tackroom._team.transcript import as_entries, as_rows
from tackroom._transcript import Prompted, briefing
from tackroom.board._ledger import Ledger, WorkLog


def test_text_that_a_retry_discarded_is_shown_and_handed_over_once(project):
    project.lead.add("Build it")
    ledger = Ledger(project.board, "worker")
    ledger.join("host", 1, 30, [])
    work_log = WorkLog(ledger, "builder", ledger.claim("builder"))
    events = [TextDelta("Kept. Brok"), Notice("Slow"), TextDelta("en st"), TextDelta("art")]
    for item in [Prompted("Go"), *events, Retry("cut", discarded="Broken start"), TextDelta("Whole answer.")]:
        work_log.record_transcript(as_rows([item]))
    handed_over = briefing(as_entries(project.board.transcript(1))).text()
    for text in (project.command("show", "1", "--transcript"), handed_over):
        assert "Kept." in text and "Whole answer." in text and "Brok" not in text and "en st" not in text
