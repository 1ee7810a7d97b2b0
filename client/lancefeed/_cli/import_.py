"""`lancefeed import`."""

import codecs
import re

import click

from lancefeed._cli.import_report import show
from lancefeed._cli.recipe_flags import RecipeFlags, recipe_flags
from lancefeed_server.storage.file_names import SUFFIXES


@click.command("import")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.argument("dest")
@click.option(
    "--format",
    type=click.Choice(list(SUFFIXES)),
    help="The format, if the files' names do not tell.",
)
@click.option("--columns", metavar="A,B", help="Keep only these of the sources' columns.")
@click.option(
    "--type",
    "types",
    multiple=True,
    metavar="COLUMN=TYPE",
    help="Convert a column to an Arrow type, a list such as float32[768], json, date:FORMAT "
    "or timestamp:FORMAT. May be repeated.",
)
@click.option("--names", metavar="A,B", help="The columns of separated text that has no header.")
@click.option(
    "--header", is_flag=True, help="Take the first row for the header, even if it has numbers."
)
@click.option(
    "--delimiter", metavar="TEXT", help="What stands between the cells of separated text."
)
@click.option(
    "--null",
    "nulls",
    multiple=True,
    metavar="TEXT",
    help="A cell's text that means null. May be repeated.",
)
@click.option("--escape", metavar="C", help="What stands before a quote within quotes.")
@click.option("--no-quotes", is_flag=True, help="Quotes in separated text are plain text.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The mark before a fraction.")
@click.option(
    "--encoding",
    metavar="NAME",
    help="The encoding of separated or plain text that is not Unicode.",
)
@click.option(
    "--skip-lines",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Pass over this many lines above the header.",
)
@click.option("--lines", is_flag=True, help="Make a row of each line of plain text.")
@click.option("--labels", metavar="N|none", help="The level of folders that is the class, from 1.")
@click.option(
    "--files",
    "patterns",
    multiple=True,
    metavar="NAME=PATTERN",
    help="Add the files that rows name, as in audio=clips/{path}.",
)
@click.option("--append", is_flag=True, help="Add the files that the table at DEST lacks.")
@click.option(
    "--replace", is_flag=True, help="With --append: a changed file's rows replace its old ones."
)
@recipe_flags
def import_(
    sources: tuple[str, ...],
    dest: str,
    format: str | None,
    columns: str | None,
    types: tuple[str, ...],
    names: str | None,
    header: bool,
    delimiter: str | None,
    nulls: tuple[str, ...],
    escape: str | None,
    no_quotes: bool,
    decimal: str | None,
    encoding: str | None,
    skip_lines: int,
    lines: bool,
    labels: str | None,
    patterns: tuple[str, ...],
    append: bool,
    replace: bool,
    flags: RecipeFlags,
) -> None:
    """Write files, folders or globs, local or on a store, as a new Lance table at DEST.

    If it is stopped, the same command goes on from the parts that were finished.
    """
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    if delimiter is not None and not re.fullmatch(r'[^"\r\n]+', delimiter):
        raise click.UsageError("--delimiter is tab, or some characters with no quote or line end")
    if escape is not None and (len(escape.encode()) != 1 or no_quotes):
        raise click.UsageError("--escape is one ASCII character, and does not go with --no-quotes")
    if labels is not None and not re.fullmatch(r"[1-9][0-9]{0,2}|none", labels):
        raise click.UsageError("--labels is a level of folders from 1, or none")
    if replace and not append:
        raise click.UsageError("--replace goes with --append")
    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError as error:
        raise click.UsageError(f"--encoding: {error}") from None
    # Here, since they load Lance.
    from lancefeed_core.image_tokens import IMAGE_COLUMNS
    from lancefeed_server.storage.root import normal_location
    from lancefeed_server.writing.importing import run
    from lancefeed_server.writing.importing.declared import Declared, FileNames
    from lancefeed_server.writing.importing.formats.format import Options
    from lancefeed_server.writing.importing.named_files import NamedFiles
    from lancefeed_server.writing.importing.sources import find

    dest, kept = normal_location(dest), tuple(dict.fromkeys(filter(None, _listed(columns))))
    labels = "none" if kept and "label" not in kept else labels
    found = find(
        sources, format, dest, labels, bool(patterns), is_separated=bool(delimiter or names)
    )
    # As JSON, a tool's arguments stay as they were written, whatever other rows have.
    as_json = (*flags.chats, "tools") if flags.chats and found.format == "jsonl" else ()
    pairs = [*((name, "json") for name in as_json), *(each.partition("=")[::2] for each in types)]
    declared = {name: Declared.parse(kind) for name, kind in pairs}
    named_files = tuple(map(NamedFiles.parse, patterns))
    if flags.processor and found.format == "jsonl":
        declared = dict.fromkeys(IMAGE_COLUMNS, FileNames()) | declared
    options = Options(
        names=_listed(names) or None,
        delimiter=delimiter,
        decimal=decimal,
        encoding=encoding,
        skip_lines=skip_lines,
        lines=lines,
        types=declared,
        nulls=nulls,
        escape=escape,
        no_quotes=no_quotes,
        header=header,
    )
    recipe = flags.recipe(columns=kept or None, options=options, named_files=named_files)
    report = run.run(
        found,
        dest,
        recipe,
        appends=append,
        replaces=replace,
        skips=flags.skips,
        processes=flags.processes,
        ray=flags.ray,
    )
    show(report, found, append)


def _listed(text: str | None) -> tuple[str, ...]:
    return tuple(map(str.strip, text.split(","))) if text else ()
