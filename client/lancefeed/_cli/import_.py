"""`lancefeed import`."""

import os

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
@click.option("--tokenize", metavar="COLUMN", help="Add this text's tokens and tokens_length.")
@click.option("--tokenizer", metavar="NAME_OR_FILE", help="A Hugging Face model or tokenizer.json.")
@click.option(
    "--transforms", "modules", multiple=True, metavar="MODULE", help="Import these functions."
)
@click.option(
    "--transform", "calls", multiple=True, metavar="NAME[=JSON]", help="Run one. May be repeated."
)
@click.option("--append", is_flag=True, help="Add to the table at DEST.")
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
    tokenize: str | None,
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
    if (tokenize is None) != (tokenizer is None):
        raise click.UsageError("--tokenize and --tokenizer go together")
    if processes and ray:
        raise click.UsageError("give --processes or --ray, not both")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Here, since they load Lance.
    from lancefeed_server.importing import run, text
    from lancefeed_server.importing.recipe import Recipe
    from lancefeed_server.importing.sources import find
    from lancefeed_server.storage.root import normal_location

    dest = normal_location(dest)
    found = find(sources, format, dest)
    if left_out := found.left_out:
        listed = ", ".join(printable(file.relative) for file in left_out[:_LISTED_FILES])
        more = f" and {len(left_out) - _LISTED_FILES:,} more" if left_out[_LISTED_FILES:] else ""
        click.echo(f"leaving out what is not {found.format}: {listed}{more}", err=True)
    recipe = Recipe(
        tuple(dict.fromkeys(filter(None, map(str.strip, (columns or "").split(","))))) or None,
        tokenize,
        text.definition(tokenizer) if tokenizer else "",
        modules,
        tuple(Transform(*call.partition("=")[::2]) for call in calls),
    )
    outcome = run.run(found, dest, recipe, append, on_error == "skip", processes, ray)
    for line in outcome.skipped:
        click.echo(f"skipped {printable(line)}", err=True)
    if outcome.reused_parts:
        click.echo(f"went on from {outcome.reused_parts:,} finished parts")
    size, skipped = tqdm.format_sizeof(outcome.size, "B"), len(outcome.skipped)
    click.echo(
        f"{'added' if append else 'wrote'} {outcome.rows:,} rows ({size}) to {printable(dest)}"
        + (f", and skipped {skipped:,}" if skipped else "")
    )
    lines = [map(printable, (field.name, str(field.type))) for field in outcome.table.schema]
    click.echo("\n" + tabulate(lines, ["column", "Arrow type"], disable_numparse=True))
    click.echo(f"\nfeed = lancefeed.Feed({dest!r})")
