"""`tackroom review`."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._errors import InvalidInput
from .._workspace.comparison import Comparison
from .._workspace.git import Git, GitError, git
from ..terminal._text import one_line
from ._bot_options import bot_options, print_json
from ._failures import FAILED, FINDINGS, complain, warn
from ._interrupts import run_async
from ._review_formats import as_github, as_text, inert
from ._stdin import piped_text

if TYPE_CHECKING:
    from ..llm import Review

SEVERITIES = ("low", "medium", "high", "critical")
#: How much of a branch's commit messages stands in for a description.
_MOST_MESSAGES, _LONGEST_MESSAGES = 50, 20_000
_LEFT_OUT = {
    "lock file": "Lock files were left out",
    "generated": "Generated files were left out",
    "excluded": "Excluded files were left out",
    "outside the paths": "Files outside the paths were left out",
}


@click.command("review")
@click.argument("ref", required=False)
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@bot_options(several=True)
@click.option(
    "--exclude", metavar="PATTERN", multiple=True, help="Leave out these files, as in .gitignore. Repeatable."
)
@click.option("--description", metavar="TEXT", help="What the change is for.  [default: its commit messages]")
@click.option(
    "--guidelines",
    metavar="FILE",
    multiple=True,
    help="The project's rules, as the base has them. Repeatable.  [default: REVIEW.md, and AGENTS.md or CLAUDE.md]",
)
@click.option("--no-guidelines", is_flag=True, help="Send the model none of the usual ones.")
@click.option("--revision", metavar="COMMIT", help="For a piped diff, the commit whose files the agent reads.")
@click.option(
    "--base", metavar="COMMIT", help="The commit whose attributes and guidelines count.  [default: REF, or HEAD]"
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "sarif", "github"], case_sensitive=False),
    default="text",
    help="How to print the findings.  [default: text]",
)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option(
    "--sarif",
    metavar="FILE",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write the findings to this file, as SARIF.",
)
@click.option(
    "--fail-on",
    type=click.Choice(SEVERITIES, case_sensitive=False),
    help="Exit with 5 if a finding is this severe, or more.",
)
def command(
    ref: str | None,
    paths: tuple[str, ...],
    engines: list[Any],
    options: dict[str, Any],
    exclude: tuple[str, ...],
    description: str | None,
    guidelines: tuple[str, ...],
    no_guidelines: bool,
    revision: str | None,
    base: str | None,
    form: str,
    as_json: bool,
    sarif: Path | None,
    fail_on: str | None,
) -> None:
    """Review a change.

    REF is a branch or commit, for everything since this branch left it; a range such as A..B; or - for a diff on
    standard input. Without REF it is a piped diff, or else what is not committed. PATHs narrow it. Lock files and
    generated files are left out, unless a PATH names them. An incomplete review exits with 1.

    \b
      tackroom review main --fail-on high
      tackroom review main src --exclude '*.snap'
      gh pr diff 12 | tackroom review - -e claude -e codex
    """
    from ..llm import review

    cwd, options["on_notice"] = options["cwd"], _note
    if sarif and not sarif.parent.is_dir():
        raise InvalidInput(f"There is no folder {sarif.parent} to write {sarif.name} in.")
    if ref and ref != "-" and run_async(_is_a_path(cwd, ref)):
        paths, ref = (ref, *paths), None
    piped = piped_text(expected=ref == "-") if ref in (None, "-") else ""

    is_piped = ref == "-" or piped.strip()
    if revision and not is_piped:
        raise click.UsageError(f"--revision goes with a piped diff. Name a range instead, such as main...{revision}.")

    async def work() -> "Review":
        change = {"diff": piped, "revision": revision} if is_piped else await change_of(cwd, ref or "HEAD")
        change |= {name: value for name, value in [("base", base), ("description", description)] if value is not None}
        if not str(change["diff"]).strip():
            hint = "" if ref else " For what a branch has committed, name its base: tackroom review main"
            warn(f"There are no changes to review.{hint}")
        scope = {"paths": paths, "exclude": exclude, "guidelines": guidelines if guidelines or no_guidelines else None}
        return await review(**change | scope | options, engines=engines)

    outcome = run_async(work())
    if as_json or form in ("json", "sarif"):
        print_json(outcome if as_json or form == "json" else outcome.sarif())
    elif text := as_github(outcome) if form == "github" else as_text(outcome, name_engines=len(engines) > 1):
        click.echo(text)
    _report_omissions(outcome)
    if sarif:
        sarif.write_text(json.dumps(outcome.sarif(), indent=2) + "\n")
    if not outcome.complete:
        raise click.exceptions.Exit(FAILED)
    if fail_on and any(SEVERITIES.index(each.severity) >= SEVERITIES.index(fail_on) for each in outcome.findings):
        raise click.exceptions.Exit(FINDINGS)


def _note(text: str) -> None:
    warn(inert(one_line(text)))


def _report_omissions(outcome: "Review") -> None:
    from ..llm._findings import why_discarded

    for omission, sentence in _LEFT_OUT.items():
        if files := [file for file, why in outcome.left_out.items() if why == omission]:
            _note(f"{sentence}: {_some(files)}.")
    if outcome.binary_files:
        _note(f"The contents of binary files were not reviewed: {_some(outcome.binary_files)}.")
    for each in outcome.discarded:
        _note(why_discarded(each))
    causes: dict[tuple[str | None, str], list[str]] = {}
    for gap in outcome.gaps:
        causes.setdefault((gap.engine, gap.reason), []).append(gap.file)
    for (engine, reason), files in causes.items():
        complain(inert(one_line(f"The review is incomplete: {engine or 'it'} did not cover {_some(files)}. {reason}")))


def _some(names: list[str]) -> str:
    return one_line(", ".join(names[:10])) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


async def _is_a_path(cwd: Path, word: str) -> bool:
    """As for git, a first word that names no commit may name a file."""
    return ("*" in word or os.path.lexists(cwd / word)) and not await Git(cwd).resolve(word)


async def change_of(cwd: Path, ref: str) -> dict[str, Any]:
    """What `review` takes of the change that `ref` stands for."""
    if "\0" in ref:
        raise InvalidInput(f"`ref` is a branch, a commit or a range, not {ref!r:.200}.")
    failure, remedy = f"{cwd} is not in a git work tree", "Name one with -C"
    try:
        root = Path(await git(cwd, "rev-parse", "--show-toplevel"))
        failure = f"git cannot compare with {ref}"
        remedy = "Name a branch, a commit or a range that is fetched with its history (a CI checkout is often shallow)"
        comparison = await Comparison.of(root, ref)
        diff, submodules = await comparison.diff(), await comparison.submodules()
        messages = await comparison.messages(_MOST_MESSAGES)
        listed = await git(
            root, "ls-files", "-z", "--others", "--exclude-standard", "--directory", "--no-empty-directory"
        )
    except GitError as error:
        said = one_line(str(error).partition("\n")[0]).rpartition("failed:")[2].removeprefix(" fatal:").strip(" .")
        raise InvalidInput(f"{failure} ({said or 'no common commit'}). {remedy}, or pipe a diff in.") from None
    if (untracked := list(filter(None, listed.split("\0")))) and comparison.target is None:
        _note(f"Files that git does not track are left out: {_some(untracked)}. `git add -N` brings them in.")
    if submodules:
        _note(f"What changed inside submodules is left out: {_some(submodules)}. Review each with -C.")
    description = messages[:_LONGEST_MESSAGES]
    return {"diff": diff, "revision": comparison.target, "base": comparison.onto, "description": description}
