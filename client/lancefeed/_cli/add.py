"""`lancefeed add`."""

import click

from lancefeed._adapters.display import printable
from lancefeed._cli.recipe_flags import RecipeFlags, recipe_flags


@click.command()
@click.argument("table")
@click.option("--filter", "filters", multiple=True, help="Lance SQL for the rows to fill.")
@click.option("--redo", is_flag=True, help="Work all the values out anew.")
@recipe_flags
def add(table: str, filters: tuple[str, ...], redo: bool, flags: RecipeFlags) -> None:
    """Add columns to the Lance table at TABLE, and fill them in the rows that lack them.

    If it is stopped, the same command goes on. After an append, it fills just the new rows.
    """
    if not (flags.calls or flags.tokenize or flags.chats):
        raise click.UsageError("say what to add, with --transform, --tokenize or --chat")
    # Here, since they load Lance.
    from lancefeed_server.storage.root import normal_location
    from lancefeed_server.writing.columns.add import add as add_columns

    table, recipe = normal_location(table), flags.recipe()
    report = add_columns(table, recipe, filters, redo, flags.skips, flags.processes, flags.ray)
    for line in report.skipped:
        click.echo(f"skipped {printable(line)}", err=True)
    line = f"filled {', '.join(report.columns) or 'nothing'} in {report.rows:,} rows of {table}"
    click.echo(
        printable(line + (f", and skipped {len(report.skipped):,}" if report.skipped else ""))
    )
