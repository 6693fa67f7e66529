"""DBOS, which remembers how far each task has got, and hands a dead worker's tasks to another."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from dbos import DBOS, DBOSPortableJSONSerializer, SetWorkflowID

from .._errors import TackroomError
from ..board import Attempt
from ..board._ledger import Ledger
from .flow import Progress, Stage, finish_task

#: DBOS recovers only workflows of the same version, and its default changes with every edit to their source.
VERSION = "1"
_UNSTARTED = "tackroom-unstarted"

RunStage = Callable[[int, str, Stage, Progress], Awaitable[Progress]]


class Workflows:
    """Each task's stages as a DBOS workflow, which goes on where it was after a crash."""

    def __init__(self, ledger: Ledger, rounds: int, run_stage: RunStage) -> None:
        self._ledger, self._rounds = ledger, rounds

        @DBOS.step(name="tackroom.stage")
        async def stage_step(task_id: int, job: str, stage: Stage, progress: Progress) -> Progress:
            return await run_stage(task_id, job, stage, progress)

        @DBOS.workflow(name="tackroom.task")
        async def task_workflow(task_id: int, job: str, rounds: int) -> None:
            await finish_task(lambda stage, progress: stage_step(task_id, job, stage, progress), rounds)

        self._workflow = task_workflow

    async def start(self, attempt: Attempt) -> None:
        with SetWorkflowID(str(attempt.job)):
            await DBOS.start_workflow_async(self._workflow, attempt.task_id, str(attempt.job), self._rounds)

    async def revive(self, attempt: Attempt) -> bool:
        """Have some worker go on with an attempt whose own is gone. False if its workflow cannot go on."""
        job = str(attempt.job)
        status = await DBOS.get_workflow_status_async(job)
        if status is None:  # its worker died between the claim and the start
            with SetWorkflowID(job):
                await DBOS.enqueue_workflow_async(_UNSTARTED, self._workflow, attempt.task_id, job, self._rounds)
            return True
        # DBOS 3.9 has no heartbeat, and would run a live worker's step a second time if asked.
        live = {worker.id for worker in await asyncio.to_thread(self._ledger.board.workers)}
        if status.status == "PENDING" and status.executor_id and status.executor_id not in live:
            await DBOS.recover_workflows_async([status.executor_id])
        return status.status in ("PENDING", "ENQUEUED")


@contextlib.asynccontextmanager
async def launched(ledger: Ledger, rounds: int, run_stage: RunStage) -> AsyncIterator[Workflows]:
    """DBOS is one per process, and takes over the loop's thread pool: leave this block last."""
    database = ledger.database
    # A file of its own, because DBOS does not wait for SQLite's one writer as long as the board may hold it.
    url = database.url.set(database=f"{database.url.database}-workflows") if database.is_sqlite else database.url
    config: Any = {
        "name": "tackroom",
        "system_database_url": url.render_as_string(hide_password=False),
        "dbos_system_schema": "tackroom_workflows",
        "application_version": VERSION,
        "executor_id": ledger.worker,
        "serializer": DBOSPortableJSONSerializer(),
        "sys_db_idle_transaction_timeout_sec": 15,  # or a frozen worker's locks hold up its own takeover
        "use_listen_notify": False,
        "log_level": "CRITICAL",
    }
    try:
        DBOS(config=config)
        workflows = Workflows(ledger, rounds, run_stage)
        try:
            DBOS.launch()
        except Exception as error:
            raise TackroomError(
                f"Cannot keep the team's workflows beside the board at {database.name}: {error}"
            ) from error
        await DBOS.register_queue_async(_UNSTARTED)
        yield workflows
    finally:
        DBOS.destroy(destroy_registry=True)
