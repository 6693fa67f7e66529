"""A small project, and a scripted model that builds it with one of each setback: a check, a review and a conflict."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

from .._workspace.git import command
from ..testing import Edit, ModelRequest, Read, Say, Step, Write
from .environment import environment

GOAL = "Make a command that converts lengths and temperatures"
CHECK = "sh test.sh"

_HEADING = "## Conversions"
_PLAN = [
    {"title": "Convert miles to kilometres", "description": "In length.py. List it in the README."},
    {"title": "Convert Celsius to Fahrenheit", "description": "In temperature.py. List it in the README."},
    {"title": "Add the command", "description": "In convert.py, with both conversions.", "after": [1, 2]},
    {"title": "Write the manual", "description": "In MANUAL.md.", "after": [3]},
]
_LENGTH = '''def kilometres(miles):
    """
    >>> round(kilometres(10), 1)
    16.1
    """
    return miles * 1.609344
'''
_WRONG, _RIGHT = "    return celsius * 9 / 5", "    return celsius * 9 / 5 + 32"
_TEMPERATURE = f'''def fahrenheit(celsius):
    """
    >>> fahrenheit(100)
    212.0
    """
{_WRONG}
'''
_CARELESS = "    print(UNITS[sys.argv[2]](float(sys.argv[1])))"
_CAREFUL = '    if len(sys.argv) != 3 or sys.argv[2] not in UNITS:\n        sys.exit("usage: convert.py NUMBER mi|C")\n'
_COMMAND = f"""import sys

from length import kilometres
from temperature import fahrenheit

UNITS = {{"mi": kilometres, "C": fahrenheit}}

if __name__ == "__main__":
{_CARELESS}
"""


def make_project(folder: Path) -> None:
    folder.mkdir()
    (folder / "README.md").write_text(f"# Units\n\n{_HEADING}\n")
    (folder / "test.sh").write_text(f"exec {shlex.quote(sys.executable)} -B -m doctest *.py\n")
    identity = ["-c", "user.name=Demo", "-c", "user.email=demo@tackroom.invalid"]
    for arguments in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "-m", "Start"]):
        subprocess.run(command(*identity, *arguments), cwd=folder, env=environment(), check=True, capture_output=True)


def script(request: ModelRequest) -> list[Step]:
    prompt = request.prompt
    if "Plan this goal" in prompt:
        return [Say(json.dumps({"tasks": _PLAN}))]
    if "a reviewer on a team" in prompt:
        careless = "Add the command" in prompt and "usage:" not in prompt
        comment = "An unknown unit ends in a traceback. Print the usage." if careless else "It does what was asked."
        return [Say(json.dumps({"approve": not careless, "comment": comment}))]
    if "conflicts with the team's" in prompt:
        text = Path(request.cwd or "", "README.md").read_text()
        conflict = text[text.index("<<<<<<<") :].rstrip()
        both = "\n".join(sorted(line for line in conflict.splitlines() if line.startswith("- ")))
        return [Read("README.md"), Edit("README.md", conflict, both), Say("The README now lists both.")]
    if "Fix the cause" in prompt:
        return [Read("temperature.py"), Edit("temperature.py", _WRONG, _RIGHT), Say("I had left out the offset.")]
    if "asks for changes" in prompt:
        return [Read("convert.py"), Edit("convert.py", _CARELESS, _CAREFUL + _CARELESS), Say("It prints the usage.")]
    task = re.search(r"Do task #(\d)", prompt)
    match task and task[1]:
        case "1":
            return [Write("length.py", _LENGTH), *_list("Miles to kilometres")]
        case "2":
            return [Write("temperature.py", _TEMPERATURE), *_list("Celsius to Fahrenheit")]
        case "3":
            return [Write("convert.py", _COMMAND), Say("Added the command.")]
    return [Write("MANUAL.md", "Run `python convert.py 10 mi` or `python convert.py 21 C`.\n"), Say("Wrote it.")]


def _list(conversion: str) -> list[Step]:
    return [Read("README.md"), Edit("README.md", _HEADING, f"{_HEADING}\n- {conversion}"), Say("Added and listed it.")]
