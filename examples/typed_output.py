"""Get the answer as a checked value. One that does not fit is sent back for repair."""

from dataclasses import dataclass

import tackroom


@dataclass
class Project:
    language: str
    test_command: str


project = tackroom.run_sync("codex", "What is this project written in, and how is it tested?", output=Project).output
print(f"{project.language}: {project.test_command}")
