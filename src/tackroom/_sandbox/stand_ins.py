"""Writes the small programs that an agent takes for its shells."""

import marshal
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from .._errors import Unsupported
from .._process.programs import which

PROGRAMS = Path(__file__).with_name("programs").resolve()
SHELLS = ("bash", "sh", "zsh", "dash")


def python() -> str:
    """By no link, and in no virtual environment, either of which may lie in the workspace."""
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def command(program: str, *arguments: object) -> list[str]:
    return [python(), "-I", "-S", str(PROGRAMS / program), *map(str, arguments)]


def libraries() -> dict[str, str]:
    """The only variables that those programs need."""
    return {name: value for name, value in os.environ.items() if name.startswith(("LD_", "DYLD_"))}


class StandIns:
    """Their commands are run by whichever process listens in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        #: It has nothing else, and so can go first on an agent's PATH.
        self.bin = folder / "bin"

    def make(self, path: str | None) -> None:
        self.bin.mkdir()
        for name in ("runs", "plan"):
            (self.folder / name).touch()
        (self.folder / "python").symlink_to(python())
        for name in SHELLS:
            if real := which(name, path) or which(name, os.defpath):
                self.write(self.bin / name, "run", real)

    def write(self, file: Path, function: str, *arguments: object) -> None:
        # A first line may have only one word, and that not a long one.
        first = python() if re.fullmatch(r"[!-~]{1,120}", python()) else self.folder / "python"
        call = f"__import__('stand_in').{function}(*{(str(self.folder), *arguments)!a})"
        file.write_text(f"#!{first} -IS\nimport sys\nsys.path.append({str(PROGRAMS)!a})\n{call}\n")
        file.chmod(0o700)

    def shell(self, name: str) -> Path:
        if not (self.bin / name).exists():
            raise Unsupported(f"This needs {name}, which is not on PATH. Install it.", options=["sandbox"])
        return self.bin / name

    def set_variables(self, rules: Mapping[str, Mapping[str, str]]) -> None:
        """For `stand_in.visible`. With no rules, a command gets the agent's variables as they are."""
        encoded = {key: {os.fsencode(a): os.fsencode(b) for a, b in each.items()} for key, each in rules.items()}
        (self.folder / "variables.new").write_bytes(marshal.dumps(encoded))
        (self.folder / "variables.new").replace(self.folder / "variables")
