"""`lancefeed bench`."""

import time
from typing import Any

import click
from tqdm import tqdm

from lancefeed._cli.flags import POSITIVE, client_flags, readable, token_in
from lancefeed._feed import Feed
from lancefeed_core.columns.describe import describe_column
from lancefeed_core.columns.ragged import Ragged


@click.command()
@click.argument("uri")
@click.option("--filter", help="Lance SQL.")
@click.option("--column", "columns", multiple=True, help="Read this column. The default is all.")
@click.option(
    "--batch-size", type=POSITIVE, default=256, show_default=True, help="Rows in a batch."
)
@click.option("--shuffle", is_flag=True, help="Read in shuffled order.")
@click.option(
    "--transport",
    type=click.Choice(["stream", "graph"]),
    help="Read through tf.data, not into NumPy.",
)
@click.option(
    "--compression", type=click.Choice(["lz4", "zstd"]), help="Compress the rows on their way."
)
@click.option("--seconds", default=30.0, show_default=True, help="Stop after this long.")
@client_flags
def bench(uri: str, columns: tuple[str, ...], shuffle: bool, seconds: float, **flags: Any) -> None:
    """Read URI into arrays, and report the speed and where the time went."""
    token, transport = token_in(flags.pop("token_file")), flags.pop("transport")
    feed = Feed(uri, columns=columns or None, token=token, **flags)
    feed = _without_nulls(feed if columns else readable(feed))
    if shuffle:
        feed = feed.shuffle()
    if transport:
        dataset = feed.to_tf(transport)
        from lancefeed._adapters.tensorflow import batch_sizes

        sizes = batch_sizes.sizes(dataset)
    else:
        sizes = map(_rows_and_bytes, iter(feed))
    started, rows, size, first_seconds = time.perf_counter(), 0, 0, 0.0
    with tqdm(total=feed.num_rows, unit=" rows", unit_scale=True, leave=False) as progress:
        for batch_rows, batch_bytes in sizes:
            spent = time.perf_counter() - started
            rows, size, first_seconds = (
                rows + batch_rows,
                size + batch_bytes,
                first_seconds or spent,
            )
            progress.update(batch_rows)
            if spent > seconds:
                break
    if not rows:
        raise ValueError("no rows match, so there is nothing to measure")
    click.echo(f"{rows:,} rows in {spent:.3f} s")
    click.echo(f"{rows / spent:,.0f} rows/s")
    click.echo(f"{size / spent / 1e6:,.1f} MB/s")
    click.echo(f"first batch after {first_seconds:.3f} s")
    if transport != "graph":
        stats = feed.stats()
        waited = stats["waited"] | {"the rest": max(0, spent - stats["waited_seconds"])}
        click.echo(f"route: {stats['route']}")
        for cause, part in waited.items():
            click.echo(f"{cause:>12} {part:.3f} s {part / sum(waited.values()):4.0%}")


def _without_nulls(feed: Feed) -> Feed:
    """Fills the nulls of integers and bools.

    Only the speed matters here, so any value will do where an array cannot hold a null.
    """
    schema = feed._chain.storage_schema
    leaves = (leaf for at in range(len(schema)) for leaf in describe_column(schema, at).leaves)
    names = [leaf.name for leaf in leaves if "int" in leaf.dtype or leaf.dtype == "bool"]
    return feed.fill_null(dict.fromkeys(names, 0))


def _rows_and_bytes(value: Any) -> tuple[int, int]:
    if isinstance(value, dict):
        parts = list(map(_rows_and_bytes, value.values()))
        return parts[0][0], sum(size for _, size in parts)
    if isinstance(value, Ragged):
        return len(value), value.row_splits.nbytes + _rows_and_bytes(value.values)[1]
    return len(value), sum(map(len, value.flat)) if value.dtype == object else value.nbytes
