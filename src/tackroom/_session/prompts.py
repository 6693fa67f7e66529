"""From the caller's prompt to the text and images that a driver sends."""

import os
from pathlib import Path

from .._capabilities import Capabilities
from .._driver.spec import AgentSpec
from .._errors import InvalidInput
from .._options import Command, Image, Options, Prompt
from . import library

LARGEST_FILE = 20 * 2**20
_IMAGES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".gif": "image/gif", ".webp": "image/webp"}


def read_prompt(prompt: Prompt, spec: AgentSpec, options: Options) -> list[str | Image]:
    """A text file is put in the prompt itself, so that it needs no permission and reads the same on every agent."""
    parts: list[str | Image] = []
    for part in prompt if isinstance(prompt, list | tuple) else [prompt]:
        if isinstance(part, os.PathLike):
            parts.append(_read_file(Path(part), options.cwd))
        elif isinstance(part, Command):
            parts.append(library.expand(part, spec, options))
        elif isinstance(part, Image):
            parts.append(part)
        elif not isinstance(part, str):
            raise InvalidInput(
                f"A prompt is text, or a list of text, Paths, Images and Commands, not {type(part).__name__}."
            )
        elif part.strip():
            parts.append(part.encode(errors="replace").decode())
    if not parts:
        raise InvalidInput("The prompt is empty. Say what the agent should do.")
    return parts


def _read_file(given: Path, cwd: Path) -> str | Image:
    path = cwd / given.expanduser()
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InvalidInput(f"Cannot read {path} for the prompt: {error.strerror}.") from None
    if len(data) > LARGEST_FILE:
        raise InvalidInput(f"{path} is over the limit of 20 MiB for a prompt. Name it in the text instead.")
    if media_type := _IMAGES.get(path.suffix.lower()):
        return Image(data, media_type)
    try:
        return f'<file path="{given}">\n{data.decode("utf-8-sig")}\n</file>'
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is neither UTF-8 text nor an image. Name it in the text instead.") from None


def preamble(options: Options, capabilities: Capabilities) -> list[str]:
    """What goes before the first prompt, for an agent that has no place of its own for it."""
    parts = []
    if options.instructions and capabilities.instructions == "emulated":
        parts.append(
            f"<instructions>\nFollow these throughout this conversation.\n{options.instructions}\n</instructions>"
        )
    if options.subagents and capabilities.subagents == "emulated":
        roles = "\n".join(
            f'<role name="{name}">\nWhen: {each.description}\nBrief: {each.prompt}\n</role>'
            for name, each in options.subagents.items()
        )
        parts.append(f"When one of these roles fits a part of the work, follow its brief for that part.\n{roles}")
    return parts
