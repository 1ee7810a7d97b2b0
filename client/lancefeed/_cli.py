"""The `lancefeed` command."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from tabulate import tabulate
from tqdm import tqdm

from lancefeed._chain import Chain
from lancefeed._feed import Feed, feed_of
from lancefeed._look import column_stats, first_rows, printable, save_contact_sheet
from lancefeed._measure import measure, rows_and_bytes
from lancefeed._reader.connection import Connection, connect
from lancefeed._reader.uri import DEFAULT_PORT
from lancefeed_core.columns.describe import describe_column
from lancefeed_core.columns.schemas import extension_of
from lancefeed_server.settings import (
    DEFAULT_CACHE_DIR_GIB,
    DEFAULT_CACHE_MIB,
    DEFAULT_MEMORY_MIB,
    Settings,
    Tls,
)
from lancefeed_wire.tokens import clean_token

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_PORT = click.IntRange(0, 65535)
_POSITIVE = click.IntRange(1)


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, click.exceptions.Exit, click.Abort):
            raise
        except (OSError, ValueError, ImportError, RuntimeError) as error:
            raise click.ClickException(str(error)) from None


def _flag(name: str, help: str, **options: Any) -> Callable:
    variable = "LANCEFEED_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(
        name, envvar=variable, show_envvar=True, show_default=True, help=help, **options
    )


def _client_flags(command: Callable) -> Callable:
    flags = [
        _flag("--token-file", "A file that holds the token.", type=_FILE),
        click.option("--tls-ca", type=_FILE, help="PEM authorities to trust."),
        click.option("--tls-cert", type=_FILE, help="A PEM client certificate."),
        click.option("--tls-key", type=_FILE, help="Its key."),
        click.option("--timeout", default=5.0, show_default=True, help="Seconds to keep retrying."),
    ]
    return functools.reduce(lambda wrapped, flag: flag(wrapped), reversed(flags), command)


def _token(file: Path | None) -> str | None:
    if file is None:
        return clean_token(os.environ.get("LANCEFEED_TOKEN", ""))
    try:
        token = clean_token(file.read_text("utf-8"))
    except ValueError:
        raise ValueError(f"{file} must hold one line of printable ASCII, saved as UTF-8") from None
    if token is None:
        raise ValueError(f"{file} holds no token")
    return token


def _connect(uri: str, token_file: Path | None, timeout: float, **tls: Path | None) -> Connection:
    return connect(
        uri, _token(token_file), timeout, None, tls["tls_ca"], tls["tls_cert"], tls["tls_key"]
    )


def _open(uri: str, filters: tuple[str, ...], version: str | None, **flags: Any) -> Chain:
    revision = int(version) if version and version.isdecimal() else version
    return functools.reduce(Chain.filter, filters, Chain.open(_connect(uri, **flags), revision))


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lancefeed")
def main() -> None:
    """Feed Lance datasets to training jobs over gRPC."""


@main.command()
@click.argument("root", envvar="LANCEFEED_ROOT")
@_flag("--host", "The address to listen on; 0.0.0.0 is every one.", default="127.0.0.1")
@_flag("--port", "0 picks a free one.", type=_PORT, default=DEFAULT_PORT)
@_flag("--data-port", "A faster second port for rows. 0 picks a free one.", type=_PORT)
@_flag("--processes", "Serving processes behind the port.", type=_POSITIVE, default=1)
@_flag("--metrics-port", "Serve Prometheus metrics here.", type=_PORT)
@_flag(
    "--token-file", "Require this file's token. LANCEFEED_TOKEN can hold it instead.", type=_FILE
)
@_flag("--tls-cert", "A PEM certificate chain.", type=_FILE)
@_flag("--tls-key", "Its key.", type=_FILE)
@_flag("--tls-client-ca", "Require client certificates from these authorities.", type=_FILE)
@_flag("--memory-mib", "For reads, in each process.", type=_POSITIVE, default=DEFAULT_MEMORY_MIB)
@_flag("--cache-mib", "For filter results, in each one.", type=_POSITIVE, default=DEFAULT_CACHE_MIB)
@_flag(
    "--cache-dir",
    "Keep rows that were read in this local folder.",
    type=click.Path(file_okay=False, path_type=Path),
)
@_flag(
    "--cache-dir-gib",
    "Its size, for all processes.",
    type=click.FloatRange(0, 1e9, min_open=True),
    default=DEFAULT_CACHE_DIR_GIB,
)
@_flag(
    "--transforms", "Import this module of registered functions.", multiple=True, metavar="MODULE"
)
@_flag("--allow-outside-root", "Follow links, clones and blobs that leave ROOT.", is_flag=True)
def serve(
    token_file: Path | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_client_ca: Path | None,
    **flags: Any,
) -> None:
    """Serve the Lance datasets under ROOT, a folder or an object-store prefix."""
    tls = None
    if tls_cert and tls_key:
        if tls_client_ca and not tls_client_ca.read_bytes():
            raise ValueError(f"{tls_client_ca} is empty")
        tls = Tls(tls_cert, tls_key, tls_client_ca)
    elif tls_cert or tls_key or tls_client_ca:
        raise click.UsageError("TLS needs both --tls-cert and --tls-key")
    source = click.get_current_context().get_parameter_source("cache_dir_gib")
    if source != click.core.ParameterSource.DEFAULT and not flags["cache_dir"]:
        raise click.UsageError("--cache-dir-gib needs --cache-dir")
    flags["host"] = flags["host"].strip("[]")
    settings = Settings(token=_token(token_file), tls=tls, **flags)
    from lancefeed_server.serving.serve import serve as run  # here, since it loads Lance

    run(settings)


@main.command()
@click.argument("url")
@_client_flags
def ls(url: str, **flags: Any) -> None:
    """List the datasets at URL, with their rows and latest versions."""
    rows = [
        [printable(d.name), *(["", "", d.error] if d.error else [f"{d.rows:,}", d.version, ""])]
        for d in _connect(url, **flags).list().datasets
    ]
    click.echo(tabulate(rows, ["dataset", "rows", "version", ""], "plain", disable_numparse=True))


@main.command()
@click.argument("uri")
@click.option("--filter", "filters", multiple=True, help="Lance SQL. Several are ANDed.")
@click.option("--version", help="A version number or a tag.")
@click.option("--stats", is_flag=True, help="Read the rows, for nulls, sizes, lengths and values.")
@click.option(
    "--sample",
    type=_POSITIVE,
    default=1_000_000,
    show_default=True,
    help="The most rows that --stats reads.",
)
@_client_flags
def describe(
    uri: str, filters: tuple[str, ...], version: str | None, stats: bool, sample: int, **flags: Any
) -> None:
    """Show the tensors that each column of URI gives, the matching rows and the indexes used."""
    chain = _open(uri, filters, version, **flags)
    connection = chain.connection
    plan = connection.plan(chain.query, explain=True)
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
    click.echo(f"{connection.uri}, version {plan.version}")
    click.echo(f"{plan.rows:,} {'matching rows' if filters else 'rows'}")
    if filters:
        click.echo(f"indexes used: {', '.join(map(printable, plan.indexes)) or 'none'}")
    click.echo("\n" + tabulate(rows, ["column", "Arrow type", "tensor"], disable_numparse=True))
    if stats:
        seen, lines = column_stats(feed_of(chain), sample)
        click.echo(f"\nin {'all' if seen == plan.rows else 'a random sample of'} {seen:,} rows:")
        headers = ["column", "nulls", "size", "lengths", "values"]
        click.echo(tabulate(lines, headers, disable_numparse=True))


@main.command()
@click.argument("uri")
@click.option(
    "-n", "--rows", type=click.IntRange(1, 10_000), help="The default is 10, or 64 images."
)
@click.option("--filter", "filters", multiple=True, help="Lance SQL. Several are ANDed.")
@click.option("--column", "columns", multiple=True, help="Show this column. The default is all.")
@click.option("--version", help="A version number or a tag.")
@click.option("--shuffle", is_flag=True, help="Take the rows from all over the table.")
@click.option(
    "--images",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save a contact sheet here, such as sheet.png.",
)
@_client_flags
def head(
    uri: str,
    rows: int | None,
    columns: tuple[str, ...],
    shuffle: bool,
    images: Path | None,
    **flags: Any,
) -> None:
    """Print the first rows of URI, or save a contact sheet of their images."""
    feed = feed_of(_open(uri, **flags))
    feed = feed.select(columns) if columns else feed
    feed = (feed.shuffle(exact=True) if shuffle else feed).take(rows or (64 if images else 10))
    if images:
        count, broken = save_contact_sheet(feed, columns[0] if len(columns) == 1 else None, images)
        note = f"; {broken} could not be decoded, and are black" if broken else ""
        click.echo(f"saved {count} images to {images}{note}")
    else:
        click.echo(
            tabulate(
                first_rows(feed), list(map(printable, feed.schema.names)), disable_numparse=True
            )
        )


@main.command()
@click.argument("uri")
@click.option("--filter", help="Lance SQL.")
@click.option("--column", "columns", multiple=True, help="Read this column. The default is all.")
@click.option("--batch-size", type=_POSITIVE, default=256, show_default=True)
@click.option("--shuffle", is_flag=True)
@click.option(
    "--transport",
    type=click.Choice(["stream", "graph"]),
    help="Read through tf.data, not into NumPy.",
)
@click.option("--compression", type=click.Choice(["lz4", "zstd"]))
@click.option("--seconds", default=30.0, show_default=True, help="Stop after this long.")
@_client_flags
def bench(uri: str, columns: tuple[str, ...], shuffle: bool, seconds: float, **flags: Any) -> None:
    """Read URI into arrays, and report the speed and where the time went."""
    token, transport = _token(flags.pop("token_file")), flags.pop("transport")
    feed = Feed(uri, columns=columns or None, token=token, **flags)
    if shuffle:
        feed = feed.shuffle()
    if transport:
        dataset = feed.to_tf(transport)
        from lancefeed._tensorflow import measure as tensors

        sizes = tensors.sizes(dataset)
    else:
        sizes = map(rows_and_bytes, iter(feed))
    with tqdm(total=feed.num_rows, unit=" rows", unit_scale=True, leave=False) as progress:
        result = measure(sizes, seconds, progress.update)
    click.echo(f"{result.rows:,} rows in {result.seconds:.3f} s")
    click.echo(f"{result.rows / result.seconds:,.0f} rows/s")
    click.echo(f"{result.bytes / result.seconds / 1e6:,.1f} MB/s")
    click.echo(f"first batch after {result.first_batch_seconds:.3f} s")
    if transport != "graph":
        stats = feed.stats()
        waited = stats["waited"] | {"the rest": max(0, result.seconds - stats["waited_seconds"])}
        click.echo(f"route: {stats['route']}")
        for cause, spent in waited.items():
            click.echo(f"{cause:>12} {spent:.3f} s {spent / sum(waited.values()):4.0%}")
