"""A Pydantic AI program with dependencies, a tool and a typed result, on a coding agent."""

from pydantic import BaseModel
from pydantic_ai import Agent, RunContext

from tackroom.llm import AgentModel


class Reviewer(BaseModel):
    name: str
    why: str


agent = Agent(AgentModel("codex"), deps_type=dict[str, str], output_type=Reviewer)


@agent.tool
def find_owner(context: RunContext[dict[str, str]], path: str) -> str:
    """Look up who owns a file."""
    return context.deps.get(path, "nobody")


print(agent.run_sync("Who should review a change to parser.py?", deps={"parser.py": "Backend"}).output)
