"""`tackroom review`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._errors import InvalidInput
from .._workspace.comparison import Comparison
from .._workspace.git import GitError, git
from ..terminal._text import one_line
from ._bot_options import bot_options, print_json
from ._failures import FAILED, FINDINGS, complain, warn
from ._interrupts import run_async
from ._review_formats import as_github, as_sarif, as_text
from ._stdin import piped_text

if TYPE_CHECKING:
    from ..llm import Review

SEVERITIES = ("low", "medium", "high", "critical")


@click.command("review")
@click.argument("ref", required=False)
@bot_options(several=True)
@click.option("--revision", metavar="COMMIT", help="For a piped diff, the commit whose files the agent reads.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "sarif", "github"], case_sensitive=False),
    default="text",
    help="How to print the findings.  [default: text]",
)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option(
    "--fail-on",
    type=click.Choice(SEVERITIES, case_sensitive=False),
    help="Exit with 5 if a finding is this severe, or more.",
)
def command(
    ref: str | None,
    engines: list[Any],
    options: dict[str, Any],
    revision: str | None,
    form: str,
    as_json: bool,
    fail_on: str | None,
) -> None:
    """Review a change.

    REF is a branch or commit, for everything since this branch left it; a range such as A..B; or - for a diff on
    standard input. Without REF it is a piped diff, or else what is not committed. An incomplete review exits with 1.

    \b
      tackroom review main --fail-on high
      gh pr diff 12 | tackroom review - -e claude -e codex
    """
    from ..llm import review

    piped = piped_text(expected=ref == "-") if ref in (None, "-") else ""

    is_piped = ref == "-" or piped.strip()
    if revision and not is_piped:
        raise click.UsageError(f"--revision goes with a piped diff. Name a range instead, such as main...{revision}.")

    async def work() -> "Review":
        diff, target = (piped, revision) if is_piped else await _git_diff(options["cwd"], ref or "HEAD")
        if not diff.strip():
            hint = "" if ref else " For what a branch has committed, name its base: tackroom review main"
            warn(f"There are no changes to review.{hint}")
        return await review(diff, engines=engines, revision=target, **options)

    outcome = run_async(work())
    if as_json or form in ("json", "sarif"):
        print_json(outcome if as_json or form == "json" else as_sarif(outcome))
    elif text := as_github(outcome) if form == "github" else as_text(outcome, name_engines=len(engines) > 1):
        click.echo(text)
    _report_omissions(outcome)
    if not outcome.complete:
        raise click.exceptions.Exit(FAILED)
    if fail_on and any(SEVERITIES.index(each.severity) >= SEVERITIES.index(fail_on) for each in outcome.findings):
        raise click.exceptions.Exit(FINDINGS)


def _report_omissions(outcome: "Review") -> None:
    if outcome.binary_files:
        warn(f"The contents of binary files were not reviewed: {_some(outcome.binary_files)}.")
    for each in outcome.discarded:
        warn(one_line(f"Not counted, as there is no file {each.file}: {each.severity}: {each.reason}"))
    causes: dict[tuple[str | None, str], list[str]] = {}
    for gap in outcome.gaps:
        causes.setdefault((gap.engine, gap.reason), []).append(gap.file)
    for (engine, reason), files in causes.items():
        complain(one_line(f"The review is incomplete: {engine or 'it'} did not cover {_some(files)}. {reason}"))


def _some(names: list[str]) -> str:
    return one_line(", ".join(names[:10])) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


async def _git_diff(cwd: Path, ref: str) -> tuple[str, str | None]:
    """The diff, and the commit that it leads to unless that is the work tree."""
    failure, remedy = f"{cwd} is not in a git work tree", "Name one with -C"
    try:
        root = Path(await git(cwd, "rev-parse", "--show-toplevel"))
        failure = f"git cannot compare with {ref}"
        remedy = "Name a branch, a commit or a range that is fetched with its history (a CI checkout is often shallow)"
        comparison = await Comparison.of(root, ref)
        diff, submodules = await comparison.diff(), await comparison.submodules()
        listed = await git(
            root, "ls-files", "-z", "--others", "--exclude-standard", "--directory", "--no-empty-directory"
        )
    except GitError as error:
        said = one_line(str(error).partition("\n")[0]).rpartition("failed:")[2].removeprefix(" fatal:").strip(" .")
        raise InvalidInput(f"{failure} ({said or 'no common commit'}). {remedy}, or pipe a diff in.") from None
    if (untracked := list(filter(None, listed.split("\0")))) and comparison.target is None:
        warn(f"Files that git does not track are left out: {_some(untracked)}. `git add -N` brings them in.")
    if submodules:
        warn(f"What changed inside submodules is left out: {_some(submodules)}. Review each with -C.")
    return diff, comparison.target
