"""One task in each repository that is named, four at a time. Stop it when you like: run again, it does what is left."""

import asyncio
import json
import sys
from pathlib import Path

import tackroom

TASK, CHECK = "Replace the deprecated datetime.utcnow()", "pytest -q"
PROGRESS = Path("progress.json")
progress = json.loads(PROGRESS.read_text()) if PROGRESS.exists() else {}


async def work(repository: str, slots: asyncio.Semaphore) -> None:
    options = {"cwd": repository, "permissions": "edit", "sandbox": True, "track_changes": True}
    async with slots:
        try:
            resume = progress.get(repository, {}).get("session")
            result = await tackroom.run(["claude", "codex"], TASK, until=CHECK, resume=resume, **options)
            progress[repository] = {"passed": result.stop_reason != "cancelled", "changed": result.changed_files}
        except tackroom.TackroomError as error:  # The work so far is kept, and so is the conversation.
            progress[repository] = {"error": str(error), "session": error.partial and error.partial.session_id}
    PROGRESS.with_suffix(".new").write_text(json.dumps(progress, indent=2))
    PROGRESS.with_suffix(".new").replace(PROGRESS)
    print(repository, progress[repository].get("error", "passed"))


async def main() -> None:
    slots = asyncio.Semaphore(4)
    await asyncio.gather(*(work(each, slots) for each in sys.argv[1:] if not progress.get(each, {}).get("passed")))


asyncio.run(main())
