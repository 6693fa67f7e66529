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
Names = Annotated[list[Annotated[Text, Field(max_length=1000)]], Field(max_length=1000)]


class Reply(Struct, Generic[T]):
    """`notices` say what the caller should know, such as that the agent could not be shown the repository."""

    result: T
    notices: list[str]


class ReviewReply(Reply[llm.Review]):
    """`sarif` is the same review as a SARIF 2.1.0 log, if that was asked for."""

    sarif: dict[str, Any] | None = None


class BotJob(Body):
    engine: Text | None = Field(None, max_length=200, description="An agent's id, or an engine listed at start.")
    cwd: Text | None = Field(None, description="A folder inside the server's roots.")


class ReviewJob(BotJob):
    diff: Text
    revision: Text | None = Field(None, max_length=1000, description="The commit that the diff leads to.")
    base: Text | None = Field(None, max_length=1000, description="The commit whose attributes and guidelines count.")
    paths: Names = Field([], description="Review only these files and folders.")
    exclude: Names = Field([], description="Patterns, as in .gitignore, for files to leave out.")
    description: Text | None = Field(None, description="What the change is for.")
    guidelines: Names | None = Field(None, description="Files of the base, in place of REVIEW.md and AGENTS.md.")
    sarif: bool = Field(False, description="Answer with a SARIF log as well.")


class TriageJob(BotJob):
    issue: Text
    members: Members = Field([])
    labels: list[Text] | dict[Text, Text] = Field([], description="Those to choose from, or each with its meaning.")


class PlanJob(BotJob):
    goal: Text
    members: Members = Field([])


def _run(
    state: ServerState,
    job: BotJob,
    bot: Callable[..., Awaitable[Any]],
    reply: Callable[..., object] = Reply,
    **arguments: Any,
) -> Response:
    engine, cwd = state.agents.engine(job.engine), state.settings.folder(job.cwd)
    if job.engine in state.settings.engines:  # An API has no options of its own, so it gets the default agent's rules.
        arguments["permissions"] = Rules(deny=deny_rules_of(state.agents.chain(state.settings.agent, "deny")))

    async def respond() -> Response:
        notices: list[str] = []
        return Json(reply(await bot(**arguments, engine=engine, cwd=cwd, on_notice=notices.append), notices))

    return while_connected(respond)


@router.post("/review", **returns(ReviewReply, prefix="Bot"))
async def review(state: State, job: ReviewJob) -> Response:
    def reply(result: llm.Review, notices: list[str]) -> ReviewReply:
        return ReviewReply(result, notices, result.sarif() if job.sarif else None)

    return _run(state, job, llm.review, reply, **job.model_dump(exclude={"engine", "cwd", "sarif"}))


@router.post("/triage", **returns(Reply[llm.Triage], prefix="Bot"))
async def triage(state: State, job: TriageJob) -> Response:
    return _run(state, job, llm.triage, issue=job.issue, members=job.members, labels=job.labels)


@router.post("/plan", **returns(Reply[llm.Breakdown], prefix="Bot"))
async def plan(state: State, job: PlanJob) -> Response:
    """The tasks are only returned. Add those that you want to the board."""
    return _run(state, job, llm.plan, goal=job.goal, members=job.members)
