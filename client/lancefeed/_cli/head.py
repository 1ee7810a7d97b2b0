"""`lancefeed head`."""

from pathlib import Path
from typing import Any

import click
from tabulate import tabulate

from lancefeed._adapters.display import cells_of, printable
from lancefeed._cli.contact_sheet import save_contact_sheet
from lancefeed._cli.flags import client_flags, open_feed


@click.command()
@click.argument("uri")
@click.option(
    "-n", "--rows", type=click.IntRange(1, 10_000), help="The default is 10, or 64 images."
)
@click.option("--filter", "filters", multiple=True, help="Lance SQL. Several are ANDed.")
@click.option("--column", "columns", multiple=True, help="Show this column. The default is all.")
@click.option(
    "--rowid",
    "rowids",
    type=click.IntRange(0, (1 << 64) - 1),
    multiple=True,
    help="Show the row with this _rowid, as origins() gives it.",
)
@click.option("--version", help="A version number or a tag.")
@click.option("--shuffle", is_flag=True, help="Take the rows from all over the table.")
@click.option(
    "--images",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save a contact sheet here, such as sheet.png.",
)
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the rows here as a page, with their images, sounds and tokens.",
)
@click.option("--tokenizer", metavar="NAME_OR_FILE", help="For --html: shows tokens as text.")
@client_flags
def head(
    uri: str,
    rows: int | None,
    columns: tuple[str, ...],
    rowids: tuple[int, ...],
    shuffle: bool,
    images: Path | None,
    html: Path | None,
    tokenizer: str | None,
    **flags: Any,
) -> None:
    """Print the first rows of URI, or save them as a contact sheet or a page."""
    feed = open_feed(uri, **flags)
    feed = feed.select(columns) if columns else feed
    if rowids:
        feed, rows = feed.filter(f"_rowid IN ({', '.join(map(str, rowids))})"), rows or len(rowids)
        feed = (
            feed
            if images or html
            else feed.select(list(dict.fromkeys(["_rowid", *feed.schema.names])))
        )
    feed = (feed.shuffle(exact=True) if shuffle else feed).take(rows or (64 if images else 10))
    if images:
        count, broken = save_contact_sheet(feed, columns[0] if len(columns) == 1 else None, images)
        note = f"; {broken} could not be decoded, and are black" if broken else ""
        click.echo(f"saved {count} images to {images}{note}")
    if html:
        if not len(feed):
            raise ValueError("no rows match, so there is nothing to show")
        feed.batch(len(feed)).show(tokenizer=tokenizer).save(html)
        click.echo(f"saved {html}")
    if not (images or html):
        names = list(map(printable, feed.schema.names))
        click.echo(tabulate(cells_of(feed.head(len(feed))), names, disable_numparse=True))
