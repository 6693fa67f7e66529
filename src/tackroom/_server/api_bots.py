"""The REST routes for the three bots. Each answers when its bot has, and a client that leaves cancels it."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Generic, TypeVar

from fastapi import APIRouter
from msgspec import Struct
from pydantic import Field
from starlette.responses import Response

from .. import llm
from .._permissions import Rules
from ..llm._bot import deny_rules_of
from .state import ServerState, State
from .wire import Body, Json, Text, returns, while_connected

router = APIRouter(prefix="/api/bots", tags=["bots"])

T = TypeVar("T")
Members = Annotated[list[Text] | dict[Text, Text], Field(description="Names, or names with what each one does.")]


class Reply(Struct, Generic[T]):
    """`notices` say what the caller should know, such as that the agent could not be shown the repository."""

    result: T
    notices: list[str]


class BotJob(Body):
    engine: Text | None = Field(None, max_length=200, description="An agent's id, or an engine listed at start.")
    cwd: Text | None = Field(None, description="A folder inside the server's roots.")


class ReviewJob(BotJob):
    diff: Text
    revision: Text | None = Field(None, max_length=1000, description="The commit that the diff leads to.")


class TriageJob(BotJob):
    issue: Text
    members: Members


class PlanJob(BotJob):
    goal: Text
    members: Members = Field([])


def _run(state: ServerState, job: BotJob, bot: Callable[..., Awaitable[Any]], **arguments: Any) -> Response:
    engine, cwd = state.agents.engine(job.engine), state.settings.folder(job.cwd)
    if job.engine in state.settings.engines:  # An API has no options of its own, so it gets the default agent's rules.
        arguments["permissions"] = Rules(deny=deny_rules_of(state.agents.chain(state.settings.agent, "deny")))

    async def respond() -> Response:
        notices: list[str] = []
        return Json(Reply(await bot(**arguments, engine=engine, cwd=cwd, on_notice=notices.append), notices))

    return while_connected(respond)


@router.post("/review", **returns(Reply[llm.Review], prefix="Bot"))
async def review(state: State, job: ReviewJob) -> Response:
    return _run(state, job, llm.review, diff=job.diff, revision=job.revision)


@router.post("/triage", **returns(Reply[llm.Triage], prefix="Bot"))
async def triage(state: State, job: TriageJob) -> Response:
    return _run(state, job, llm.triage, issue=job.issue, members=job.members)


@router.post("/plan", **returns(Reply[llm.Breakdown], prefix="Bot"))
async def plan(state: State, job: PlanJob) -> Response:
    """The tasks are only returned. Add those that you want to the board."""
    return _run(state, job, llm.plan, goal=job.goal, members=job.members)
