"""Agents as Pydantic AI models, one string for any engine, and three bots built on them."""

try:
    import pydantic_ai  # noqa: F401
except ImportError as error:
    from .._extras import install_command

    raise ImportError(f"tackroom.llm needs the `llm` extra: {install_command('llm')}", name=error.name) from error

from ._engines import model
from ._model import AgentModel

__all__ = ["AgentModel", "model"]
