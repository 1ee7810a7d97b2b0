"""`lancefeed ls`."""

from pathlib import Path
from typing import Any

import click
from tabulate import tabulate

from lancefeed._adapters.display import printable
from lancefeed._cli.flags import client_flags, token_in
from lancefeed._reader.connection import connect


@click.command()
@click.argument("url")
@client_flags
def ls(url: str, token_file: Path | None, **flags: Any) -> None:
    """List the datasets at URL, with their rows and latest versions."""
    rows = [
        [printable(d.name), *(["", "", d.error] if d.error else [f"{d.rows:,}", d.version, ""])]
        for d in connect(url, token_in(token_file), **flags).list().datasets
    ]
    click.echo(tabulate(rows, ["dataset", "rows", "version", ""], "plain", disable_numparse=True))
