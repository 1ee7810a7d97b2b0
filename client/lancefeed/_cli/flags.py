"""What the commands have in common."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from lancefeed._feed import Feed
from lancefeed_wire.tokens import tokens_in

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
PORT = click.IntRange(0, 65535)
POSITIVE = click.IntRange(1)


def flag(name: str, help: str, **options: Any) -> Callable:
    variable = "LANCEFEED_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(
        name, envvar=variable, show_envvar=True, show_default=True, help=help, **options
    )


def client_flags(command: Callable) -> Callable:
    flags = [
        flag("--token-file", "A file that holds the token.", type=FILE),
        click.option("--tls-ca", type=FILE, help="PEM authorities to trust."),
        click.option("--tls-cert", type=FILE, help="A PEM client certificate."),
        click.option("--tls-key", type=FILE, help="The key of that certificate."),
        click.option("--timeout", default=5.0, show_default=True, help="Seconds to keep retrying."),
    ]
    return functools.reduce(lambda wrapped, add: add(wrapped), reversed(flags), command)


def token_in(file: Path | None) -> str | None:
    return tokens_in(file)[-1] if file else None


def open_feed(
    uri: str, filters: tuple[str, ...], version: str | None, token_file: Path | None, **flags: Any
) -> Feed:
    revision = int(version) if version and version.isdecimal() else version
    feed = Feed(uri, version=revision, token=token_in(token_file), **flags)
    return readable(functools.reduce(Feed.filter, filters, feed))


def readable(feed: Feed) -> Feed:
    if not (left_out := list(feed._chain.tables[0].plan.unreadable)):
        return feed
    click.echo(f"Lance cannot read names with backticks, so {left_out} are left out", err=True)
    return feed.select(feed.schema.names)
