"""The shapes that agents give their own tools. A request is matched by the tools it declares, never by its sender."""

from __future__ import annotations

from collections.abc import Sequence

from ._request import Tool

# A tool's name, then its names for the step's fields, in the step's order.
Shape = tuple[str, ...]

# Shapes that occur together share a row, so that a tool which was taken away can still be called by its usual name.
_TOOLSETS: list[dict[str, Shape]] = [
    {
        "read": ("Read", "file_path"),
        "write": ("Write", "file_path", "content"),
        "edit": ("Edit", "file_path", "old_string", "new_string"),
        "shell": ("Bash", "command"),
        "delegate": ("Agent", "prompt", "subagent_type"),
        "search": ("Glob", "pattern"),
    },
    {
        "read": ("Read", "file_path"),
        "write": ("Create", "file_path", "content"),
        "edit": ("Edit", "file_path", "old_str", "new_str"),
        "shell": ("Execute", "command"),
        "delegate": ("Task", "prompt", "subagent_type"),
        "search": ("Glob", "patterns"),
    },
    {
        "read": ("read_file", "file_path"),
        "write": ("write_file", "file_path", "content"),
        "edit": ("replace", "file_path", "old_string", "new_string"),
        "shell": ("run_shell_command", "command"),
        "delegate": ("invoke_agent", "prompt", "agent_name"),
        "search": ("glob", "pattern", "dir_path"),
    },
    {
        "read": ("read_file", "file_path"),
        "write": ("write_file", "file_path", "content"),
        "edit": ("edit", "file_path", "old_string", "new_string"),
        "shell": ("run_shell_command", "command"),
        "delegate": ("agent", "prompt", "subagent_type"),
        "search": ("grep_search", "pattern", "path"),
    },
    {
        "read": ("read", "path"),
        "write": ("write", "path", "content"),
        "edit": ("edit", "path", "edits"),
        "shell": ("bash", "command"),
    },
    {
        "read": ("read", "filePath"),
        "write": ("write", "filePath", "content"),
        "edit": ("edit", "filePath", "oldString", "newString"),
        "shell": ("bash", "command"),
        "delegate": ("task", "prompt", "subagent_type"),
    },
    {
        "read": ("view", "path"),
        "write": ("create", "path", "file_text"),
        "edit": ("edit", "path", "old_str", "new_str"),
        "shell": ("bash", "command"),
        "delegate": ("task", "prompt", "agent_type"),
    },
    {
        "write": ("write", "path", "content"),
        "edit": ("edit", "path", "before", "after"),
        "shell": ("shell", "command"),
        "delegate": ("delegate", "instructions"),
        "search": ("tree", "path"),
    },
    {
        "shell": ("exec_command", "cmd"),
        "delegate": ("spawn_agent", "message"),
        "search": ("view_image", "path"),
    },
]
_PLAINEST = {"anthropic": 0, "gemini": 2, "chat": 4, "responses": 8}

# What the general-purpose subagent is called, by the tool that starts it and the argument that names it.
GENERAL_SUBAGENT = {
    ("Agent", "subagent_type"): "general-purpose",
    ("Task", "subagent_type"): "worker",
    ("invoke_agent", "agent_name"): "generalist",
    ("agent", "subagent_type"): "general-purpose",
    ("task", "subagent_type"): "general",
    ("task", "agent_type"): "general-purpose",
}


def declared(shape: Shape, tools: Sequence[Tool]) -> Tool | None:
    name, *arguments = shape
    fitting = (t for t in tools if t.name == name and set(arguments) <= set(t.schema.get("properties", ())))
    return next(fitting, None)


def toolset(api: str, tools: Sequence[Tool]) -> dict[str, Shape]:
    """The row that the declared tools fit best."""
    rows = [_TOOLSETS[_PLAINEST[api]], *_TOOLSETS]
    return max(rows, key=lambda row: sum(declared(shape, tools) is not None for shape in row.values()))
