"""Runs contenders side by side, and prints their figures and ratios."""

import subprocess
import sys
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parent.parent


def python(*arguments, stdout=subprocess.PIPE):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, stdout=stdout, check=True).stdout


def interleave(contenders, repeats):
    """Each contender's results. A round runs each once, in an order that rotates, so drift favours none."""
    names, results = list(contenders), {name: [] for name in contenders}
    for round in range(repeats):
        for name in names[round % len(names) :] + names[: round % len(names)]:
            results[name].append(contenders[name]())
    return results


def column(results, key):
    return {name: [result[key] for result in each] for name, each in results.items()}


def spread(values):
    middle, least, most = (
        f"{x:.0f}" if abs(x) >= 100 else f"{x:.2f}" for x in (median(values), min(values), max(values))
    )
    return f"{middle:>8} ({least} to {most})"


def show(title, figures):
    print(title)
    for name, values in figures.items():
        print(f"  {name:<38}{spread(values)}")


def judge(label, values, *, at_most=None, at_least=None):
    verdict = ""
    if at_most is not None:
        verdict = f"at most {at_most}: {'met' if median(values) <= at_most else 'MISSED'}"
    elif at_least is not None:
        verdict = f"at least {at_least}: {'met' if median(values) >= at_least else 'MISSED'}"
    print(f"  {label:<38}{spread(values):<30}{verdict}".rstrip())


def ratio(figures, over, under, **target):
    """Taken within each round, where the two ran under the same conditions."""
    if over in figures and under in figures:
        judge(f"{over} / {under}", [a / b for a, b in zip(figures[over], figures[under], strict=True)], **target)
