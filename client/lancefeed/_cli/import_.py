"""`lancefeed import`."""

import codecs
import os
from typing import Any

import click
from tabulate import tabulate
from tqdm import tqdm

from lancefeed._cli.flags import POSITIVE
from lancefeed._cli.look import printable
from lancefeed_core.query.transform import Transform
from lancefeed_server.storage.file_names import SUFFIXES

_LISTED_FILES = 5


@click.command("import")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.argument("dest")
@click.option("--format", type=click.Choice(list(SUFFIXES)), help="Where the names do not tell.")
@click.option("--columns", metavar="A,B", help="Keep only these of the sources' columns.")
@click.option(
    "--type",
    "types",
    multiple=True,
    metavar="COLUMN=TYPE",
    help="An Arrow type, json, date:FORMAT or timestamp:FORMAT.",
)
@click.option("--names", metavar="A,B", help="The columns of separated text that has no header.")
@click.option("--delimiter", metavar="C", help="Between the cells of separated text.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The mark before a fraction.")
@click.option("--encoding", metavar="NAME", help="Of separated or plain text that is not Unicode.")
@click.option(
    "--skip-lines", type=click.IntRange(0), default=0, metavar="N", help="Above the header."
)
@click.option("--lines", is_flag=True, help="Make a row of each line of plain text.")
@click.option("--tokenize", metavar="COLUMN", help="Add this text's tokens and tokens_length.")
@click.option(
    "--chat",
    "chats",
    multiple=True,
    metavar="COLUMN",
    help="Add these messages' input_ids and labels.",
)
@click.option("--tokenizer", metavar="NAME_OR_FILE", help="A Hugging Face model or tokenizer.json.")
@click.option(
    "--transforms", "modules", multiple=True, metavar="MODULE", help="Import these functions."
)
@click.option(
    "--transform", "calls", multiple=True, metavar="NAME[=JSON]", help="Run one. May be repeated."
)
@click.option("--append", is_flag=True, help="Add the files that the table at DEST lacks.")
@click.option(
    "--on-error",
    type=click.Choice(["stop", "skip"]),
    default="stop",
    show_default=True,
    help="For a record that cannot be read.",
)
@click.option("--processes", type=POSITIVE, help="The default is one for each core.")
@click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster instead.")
def import_(
    sources: tuple[str, ...],
    dest: str,
    format: str | None,
    columns: str | None,
    types: tuple[str, ...],
    names: str | None,
    delimiter: str | None,
    decimal: str | None,
    encoding: str | None,
    skip_lines: int,
    lines: bool,
    tokenize: str | None,
    chats: tuple[str, ...],
    tokenizer: str | None,
    modules: tuple[str, ...],
    calls: tuple[str, ...],
    append: bool,
    on_error: str,
    processes: int | None,
    ray: str | None,
) -> None:
    """Write files, folders or globs, local or on a store, as a new Lance table at DEST.

    If it is stopped, the same command goes on from the parts that were finished.
    """
    if bool(tokenize or chats) != bool(tokenizer):
        raise click.UsageError("--tokenizer goes with --tokenize or --chat, and they with it")
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
        raise click.UsageError("--delimiter is one ASCII character, or tab")
    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError as error:
        raise click.UsageError(f"--encoding: {error}") from None
    if processes and ray:
        raise click.UsageError("give --processes or --ray, not both")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Here, since they load Lance.
    from lancefeed_server.importing import run, text
    from lancefeed_server.importing.chat import HELPERS, Chat
    from lancefeed_server.importing.declared import Declared
    from lancefeed_server.importing.formats.format import Options
    from lancefeed_server.importing.recipe import Recipe
    from lancefeed_server.importing.sources import find
    from lancefeed_server.storage.root import normal_location

    dest = normal_location(dest)
    found = find(sources, format, dest)
    if left_out := found.left_out:
        listed = ", ".join(printable(file.relative) for file in left_out[:_LISTED_FILES])
        more = f" and {len(left_out) - _LISTED_FILES:,} more" if left_out[_LISTED_FILES:] else ""
        click.echo(f"leaving out what is not {found.format}: {listed}{more}", err=True)
    # As JSON, a tool's arguments stay as they were written, whatever other rows have.
    as_json = (*chats, HELPERS[0]) if chats and found.format == "jsonl" else ()
    pairs = [*((name, "json") for name in as_json), *(each.partition("=")[::2] for each in types)]
    declared = {name: Declared.parse(kind) for name, kind in pairs}
    recipe = Recipe(
        tuple(dict.fromkeys(filter(None, _listed(columns)))) or None,
        tokenize,
        text.definition(tokenizer) if tokenizer and tokenize else "",
        modules,
        tuple(Transform(*call.partition("=")[::2]) for call in calls),
        Chat.of(chats, tokenizer) if tokenizer and chats else None,
        Options(_listed(names) or None, delimiter, decimal, encoding, skip_lines, lines, declared),
    )
    _show(run.run(found, dest, recipe, append, on_error == "skip", processes, ray), append)


def _listed(text: str | None) -> tuple[str, ...]:
    return tuple(map(str.strip, text.split(","))) if text else ()


def _show(report: Any, appends: bool) -> None:
    for line in [*report.skipped, *(line for each in report.outcomes for line in each.skipped)]:
        click.echo(f"skipped {printable(line)}", err=True)
    if empty := [n for n in report.empty_columns if n not in report.outcomes[0].schema.names]:
        click.echo(f"leaving out what never has a value: {printable(', '.join(empty))}", err=True)
    for outcome in report.outcomes:
        if outcome.reused_parts:
            click.echo(f"went on from {outcome.reused_parts:,} finished parts")
        size, skipped = tqdm.format_sizeof(outcome.size, "B"), len(outcome.skipped)
        click.echo(
            f"{'added' if appends else 'wrote'} {outcome.rows:,} rows ({size}) to "
            + printable(outcome.dest)
            + (f", and skipped {skipped:,}" if skipped else "")
            + (
                f", which held {outcome.held_files:,} of the files already"
                if outcome.held_files
                else ""
            )
        )
    lines = [map(printable, (field.name, str(field.type))) for field in report.outcomes[0].schema]
    click.echo("\n" + tabulate(lines, ["column", "Arrow type"], disable_numparse=True) + "\n")
    for outcome in report.outcomes:
        name = outcome.dest.rpartition("/")[2] if report.outcomes[1:] else "feed"
        click.echo(f"{name} = lancefeed.Feed({outcome.dest!r})")
