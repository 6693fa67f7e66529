"""`tackroom review`."""

import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._errors import InvalidInput
from .._process.process import capture
from ..terminal._text import one_line
from ._bot_options import bot_options, print_json
from ._failures import FAILED, FINDINGS, complain, warn
from ._interrupts import run_async
from ._review_formats import as_github, as_sarif, as_text
from ._stdin import piped_text

if TYPE_CHECKING:
    from ..llm import Review

SEVERITIES = ("low", "medium", "high", "critical")
#: A repository's settings can name programs that `git diff` would run, and can change the form of its output.
_PLAIN = ("--no-ext-diff", "--no-textconv", "--no-color", "--no-relative", "--submodule=short", "--find-renames")
_PREFIXES = ("--src-prefix=a/", "--dst-prefix=b/")


@click.command("review")
@click.argument("ref", required=False)
@bot_options(several=True)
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
    ref: str | None, engines: list[Any], options: dict[str, Any], form: str, as_json: bool, fail_on: str | None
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

    async def work() -> "Review":
        diff = piped if ref == "-" or piped.strip() else await _git_diff(options["cwd"], ref)
        if not diff.strip():
            hint = "" if ref else " For what a branch has committed, name its base: tackroom review main"
            warn(f"There are no changes to review.{hint}")
        return await review(diff, engines=engines, **options)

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
    if outcome.discarded:
        warn(f"Left out what was found in files outside the diff: {_some([each.file for each in outcome.discarded])}.")
    causes: dict[tuple[str | None, str], list[str]] = {}
    for gap in outcome.gaps:
        causes.setdefault((gap.engine, gap.reason), []).append(gap.file)
    for (engine, reason), files in causes.items():
        complain(one_line(f"The review is incomplete: {engine or 'it'} did not cover {_some(files)}. {reason}"))


def _some(names: list[str]) -> str:
    return one_line(", ".join(names[:10])) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


async def _git_diff(cwd: Path, ref: str | None) -> str:
    if not (program := shutil.which("git")):
        raise InvalidInput("git is not on PATH. Install it, or pipe a diff in.")

    async def git(*args: str, failure: str, remedy: str) -> str:
        done = await capture([program, "-c", "core.fsmonitor=false", *args], cwd=cwd, env=os.environ)
        if done.exit_code:
            said = one_line(done.stderr.strip().partition("\n")[0]).removeprefix("fatal: ").rstrip(".")
            raise InvalidInput(f"{failure} ({said}). {remedy}, or pipe a diff in.")
        return done.stdout

    listing = ("ls-files", "-z", "--others", "--exclude-standard", "--directory", "--no-empty-directory", ":/")
    listed = await git(*listing, failure=f"{cwd} is not in a git work tree", remedy="Name one with -C")
    untracked = list(filter(None, listed.split("\0")))
    is_range = ref is not None and (".." in ref or ref.endswith("^!"))
    if untracked and not is_range:
        warn(f"Files that git does not track are left out: {_some(untracked)}. `git add -N` brings them in.")
    compared = [*([] if is_range else ["--merge-base"]), "--end-of-options", ref or "HEAD", "--"]
    failure = f"git cannot compare with {ref or 'HEAD'}"
    remedy = "Name a branch, a commit or a range that is fetched with its history (a CI checkout is often shallow)"
    return await git("diff", *_PLAIN, *_PREFIXES, *compared, failure=failure, remedy=remedy)
