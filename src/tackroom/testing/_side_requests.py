"""Requests that an agent makes for itself, such as for a title. They get a stock answer and take no step."""

from __future__ import annotations

import json
import re

from ._kits import kits
from ._request import ModelRequest, Part, Text, ToolUse
from ._tool_calls import example


def stock_answer(request: ModelRequest) -> Part | None:
    """The answer to a side request, or `None` for one that belongs to the script."""
    tools = request._conversation.tools
    schema = request.body.get("generationConfig", {}).get("responseJsonSchema")
    if schema and not tools and "GeminiCLI" in request.headers.get("user-agent", ""):
        return Text(json.dumps(example(schema)))
    if request.tools == ["respond_in_schema"]:
        return ToolUse(tools[0], example(tools[0].schema), "side")
    systems = [each for kit in kits() for each in kit.side_systems]
    prompts = [each for kit in kits() for each in kit.side_prompts]
    if not tools and re.search("|".join(systems), request.system[:400], re.IGNORECASE):
        return Text("Scripted session")
    if request.body.get("max_tokens") == 1 or re.search("|".join(prompts), request.prompt[:200], re.IGNORECASE):
        return Text("OK")
    return None
