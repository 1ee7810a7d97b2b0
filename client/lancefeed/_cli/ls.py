"""`lancefeed ls`."""

from typing import Any

import click
from tabulate import tabulate

from lancefeed._cli.flags import (
    client_flags,
    connection_to,
)
from lancefeed._cli.look import printable


@click.command()
@click.argument("url")
@client_flags
def ls(url: str, **flags: Any) -> None:
    """List the datasets at URL, with their rows and latest versions."""
    rows = [
        [printable(d.name), *(["", "", d.error] if d.error else [f"{d.rows:,}", d.version, ""])]
        for d in connection_to(url, **flags).list().datasets
    ]
    click.echo(tabulate(rows, ["dataset", "rows", "version", ""], "plain", disable_numparse=True))
