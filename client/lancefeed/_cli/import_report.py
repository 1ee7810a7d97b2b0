"""What `lancefeed import` says at its end: what it has understood, and what it has written."""

from collections.abc import Iterable
from typing import Any

import click
from tabulate import tabulate
from tqdm import tqdm

from lancefeed._adapters.display import printable

_LISTED_FILES, _LISTED_NAMES = 5, 20


def show(report: Any, sources: Any, appends: bool) -> None:
    first = report.outcomes[0]
    for line in [*report.skipped, *(line for each in report.outcomes for line in each.skipped)]:
        click.echo(f"skipped {printable(line)}", err=True)
    if left_out := [file.relative for file in sources.left_out]:
        listed = _listed(left_out, _LISTED_FILES)
        click.echo(f"leaving out what is not {sources.format}: {listed}", err=True)
    if empty := [name for name in report.empty_columns if name not in first.schema.names]:
        click.echo(f"leaving out what never has a value: {_listed(empty)}", err=True)
    if report.header:
        click.echo(f"took the first row for the header: {_listed(report.header)}")
    for outcome in report.outcomes:
        _show_outcome(outcome, appends)
    lines = [map(printable, (field.name, str(field.type))) for field in first.schema]
    click.echo("\n" + tabulate(lines, ["column", "Arrow type"], disable_numparse=True) + "\n")
    for outcome in report.outcomes:
        name = outcome.dest.rpartition("/")[2] if report.outcomes[1:] else "feed"
        click.echo(f"{name} = lancefeed.Feed({outcome.dest!r})")


def _show_outcome(outcome: Any, appends: bool) -> None:
    if outcome.reused_parts:
        click.echo(f"went on from {outcome.reused_parts:,} finished parts")
    size = tqdm.format_sizeof(outcome.size, "B")
    line = f"{'added' if appends else 'wrote'} {outcome.rows:,} rows ({size}) to {outcome.dest}"
    if outcome.held_files:
        line += f", which held {outcome.held_files:,} of the files already"
    if outcome.skipped:
        line += f", and skipped {len(outcome.skipped):,}"
    click.echo(printable(line))
    if outcome.replaced_files:
        click.echo(f"  they replace the rows of {outcome.replaced_files:,} changed files")
    if outcome.classes.keys() - {None}:
        counts = sorted(outcome.classes.items(), key=lambda pair: pair[0] or "")
        classes = (f"{name or 'no class'} ({rows:,})" for name, rows in counts)
        click.echo(f"  classes: {_listed(classes)}")
    if outcome.null_columns:
        click.echo(f"  null in all of these rows: {_listed(outcome.null_columns)}")


def _listed(names: Iterable[str], most: int = _LISTED_NAMES) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if names[most:] else ""
    return ", ".join(map(printable, names[:most])) + more
