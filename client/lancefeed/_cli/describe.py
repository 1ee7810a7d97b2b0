"""`lancefeed describe`."""

from typing import Any

import click
from tabulate import tabulate

from lancefeed._adapters.display import printable
from lancefeed._cli.column_stats import HEADERS, column_stats
from lancefeed._cli.flags import POSITIVE, client_flags, open_feed
from lancefeed_core.columns.describe import describe_column
from lancefeed_core.columns.schemas import extension_of


@click.command()
@click.argument("uri")
@click.option("--filter", "filters", multiple=True, help="Lance SQL. Several are ANDed.")
@click.option("--version", help="A version number or a tag.")
@click.option("--stats", is_flag=True, help="Read the rows, for nulls, sizes, ranges and values.")
@click.option(
    "--sample",
    type=POSITIVE,
    default=1_000_000,
    show_default=True,
    help="The most rows that --stats reads.",
)
@client_flags
def describe(
    uri: str, filters: tuple[str, ...], version: str | None, stats: bool, sample: int, **flags: Any
) -> None:
    """Show the tensors that each column of URI gives, the matching rows and the indexes used."""
    feed = open_feed(uri, filters, version, **flags)
    chain = feed._chain
    (table,) = chain.tables
    plan = table.ask(explain=True)
    rows = []
    for index, field in enumerate(chain.storage_schema):
        try:
            leaves = describe_column(chain.storage_schema, index).leaves
            tensors = [
                f"{leaf.name}: {leaf.describe()}" if leaf.path[1:] else leaf.describe()
                for leaf in leaves
            ]
        except ValueError:
            tensors = ["no tensor form: leave it out"]
        kind = printable(extension_of(field)[0] or str(field.type))
        rows.append([printable(field.name), kind, "\n".join(map(printable, tensors))])
    click.echo(f"{table.connection.uri}, version {plan.version}")
    click.echo(f"{plan.rows:,} {'matching rows' if filters else 'rows'}")
    if filters:
        click.echo(f"indexes used: {', '.join(map(printable, plan.indexes)) or 'none'}")
    click.echo("\n" + tabulate(rows, ["column", "Arrow type", "tensor"], disable_numparse=True))
    if stats:
        seen, lines = column_stats(feed, sample)
        click.echo(f"\nin {'all' if seen == plan.rows else 'a random sample of'} {seen:,} rows:")
        click.echo(tabulate(lines, HEADERS, disable_numparse=True))
