"""`lancefeed bench`."""

from typing import Any

import click
from tqdm import tqdm

from lancefeed._cli.flags import (
    POSITIVE,
    client_flags,
    token_in,
)
from lancefeed._cli.measure import measure, rows_and_bytes
from lancefeed._feed import Feed


@click.command()
@click.argument("uri")
@click.option("--filter", help="Lance SQL.")
@click.option("--column", "columns", multiple=True, help="Read this column. The default is all.")
@click.option("--batch-size", type=POSITIVE, default=256, show_default=True)
@click.option("--shuffle", is_flag=True)
@click.option(
    "--transport",
    type=click.Choice(["stream", "graph"]),
    help="Read through tf.data, not into NumPy.",
)
@click.option("--compression", type=click.Choice(["lz4", "zstd"]))
@click.option("--seconds", default=30.0, show_default=True, help="Stop after this long.")
@client_flags
def bench(uri: str, columns: tuple[str, ...], shuffle: bool, seconds: float, **flags: Any) -> None:
    """Read URI into arrays, and report the speed and where the time went."""
    token, transport = token_in(flags.pop("token_file")), flags.pop("transport")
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
