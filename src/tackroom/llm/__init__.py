"""Agents as Pydantic AI models, one string for any engine, and three bots built on them."""

try:
    import pydantic_ai  # noqa: F401
except ImportError as error:
    from .._extras import install_command

    raise ImportError(f"tackroom.llm needs the `llm` extra: {install_command('llm')}", name=error.name) from error

from .._plans import PlannedTask, Priority
from ._bot import Notify
from ._engines import Engine, model
from ._findings import Category, Finding, Gap, Omission, Review, Severity
from ._model import AgentModel
from ._plan import Breakdown, plan
from ._review import review
from ._triage import Triage, triage

__all__ = [
    "AgentModel",
    "Breakdown",
    "Category",
    "Engine",
    "Finding",
    "Gap",
    "Notify",
    "Omission",
    "PlannedTask",
    "Priority",
    "Review",
    "Severity",
    "Triage",
    "model",
    "plan",
    "review",
    "triage",
]
