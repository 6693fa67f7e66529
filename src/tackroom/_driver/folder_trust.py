"""For agents whose one switch, trust, covers the workspace's config, its instruction files and every MCP server."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from .._options import Options


class FolderTrust(Struct, frozen=True):
    """A workspace with no config is trusted, as nothing in it can take effect. Any other needs `project_config`."""

    #: The config that is read from the workspace, and that which is also looked for in the folders above it.
    own: Sequence[str]
    inherited: Sequence[str]
    instruction_files: Sequence[str]

    def objection(self, options: Options) -> Path | None:
        """The file that keeps the workspace from being trusted."""
        cwd = options.cwd.resolve()
        found = [cwd / name for name in self.own]
        found += [folder / name for folder in (cwd, *cwd.parents) for name in self.inherited]
        users = {Path.home().resolve() / name for name in (*self.own, *self.inherited)}
        return next(
            (each for each in found if not options.project_config and each not in users and each.exists()), None
        )

    def refuses(self, options: Options) -> dict[str, str]:
        needing = [name for name in ("tools", "mcp_servers") if getattr(options, name)]
        if not needing or not (file := self.objection(options)):
            return {}
        return dict.fromkeys(
            needing, f"it starts MCP servers only if it may also obey {file}: pass project_config=True"
        )

    def skipped_instructions(self, options: Options) -> list[str]:
        """The instruction files that the agent does not load from a workspace that it does not trust."""
        if not self.objection(options):
            return []
        cwd = options.cwd.resolve()
        return [
            f'<instructions file="{name}">\n{file.read_text("utf-8-sig", "replace")}\n</instructions>'
            for name in self.instruction_files
            if (file := (cwd / name).resolve()).is_relative_to(cwd) and file.is_file()
        ]
