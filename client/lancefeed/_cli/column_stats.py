"""What `lancefeed describe --stats` shows. A worker counts the values, and this measures sizes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tqdm import tqdm

from lancefeed._adapters.display import cell, classes_in, printable, times_as_text
from lancefeed._calls.statistics import statistics_of
from lancefeed._feed import Feed
from lancefeed_core.columns.schemas import Columns
from lancefeed_server.decoders.facts import facts_of

HEADERS = ["column", "nulls", "size", "range", "mean", "distinct", "lengths", "values"]
_SAMPLE_BYTES = 1 << 30
_SMALL_SET, _SHORT_VALUE_BYTES = 32, 100
_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_PROBED_FILES = 2000
_BINARY = (pa.binary(), pa.large_binary())
_TEXT = (pa.string(), pa.large_string())


class _Sizes:
    def __init__(self) -> None:
        self.nbytes = self._probed = 0
        self._facts: dict[str, list[float]] = {}
        self._lengths = [np.zeros(0, np.int64)]

    def add(self, array: pa.Array) -> None:
        self.nbytes += array.nbytes
        array, kind = array.drop_null(), array.type
        files = (
            array.field("bytes") if pa.types.is_struct(kind) and "bytes" in kind.names else array
        )
        if files.type in _BINARY:
            for data in files.drop_null()[: max(0, _PROBED_FILES - self._probed)].to_pylist():
                self._probed += 1
                for name, value in facts_of(data).items():
                    self._facts.setdefault(name, []).append(value)
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            self._lengths.append(pc.list_value_length(array).to_numpy())
        elif kind in _BINARY + _TEXT:
            self._lengths.append(pc.binary_length(array).to_numpy())

    @property
    def longest(self) -> int:
        return max(each.max(initial=0) for each in self._lengths)

    def __str__(self) -> str:
        lengths, spread = np.concatenate(self._lengths), ""
        if len(lengths):
            found = np.percentile(lengths, list(_PERCENTILES.values()), method="inverted_cdf")
            spread = ", ".join(
                f"{label} {at:,.0f}" for label, at in zip(_PERCENTILES, found, strict=True)
            )
        for fact, values in self._facts.items():
            low, middle, high = np.percentile(values, [0, 50, 100], method="inverted_cdf")
            spread += f"\n{fact} of {len(values):,}: min {low:g}, p50 {middle:g}, max {high:g}"
        return spread


def column_stats(feed: Feed, most_rows: int) -> tuple[int, list[list[str]]]:
    """Gives the rows that were looked at, and a line for each column. Many rows are sampled."""
    row_bytes = feed._chain.tables[0].ask(measure=True).row_bytes
    rows = min(feed.num_rows, most_rows, max(1, _SAMPLE_BYTES // row_bytes))
    sample = feed if rows == feed.num_rows else feed.shuffle(exact=True).take(rows)
    columns, reader = Columns.of(feed.schema), sample.to_arrow()
    sizes = {name: _Sizes() for name in columns.names}
    with tqdm(total=rows, unit=" rows", unit_scale=True, leave=False, delay=1) as progress:
        for batch in map(Columns.of(reader.schema).to_wire, reader):
            for column, array in zip(sizes.values(), batch.columns, strict=True):
                column.add(array)
            progress.update(len(batch))
    summary, classes, lines = statistics_of(sample, None), classes_in(feed.schema), []
    for field in columns.wire:
        found, own = times_as_text(summary[field.name])[0].as_py(), sizes[field.name]
        is_short = not pa.types.is_nested(field.type) and own.longest <= _SHORT_VALUE_BYTES
        distinct, values = _values(sample, field.name, classes) if is_short else ("", "")
        has_range = found.get("min") is not None and (is_short or "mean" in found)
        lines.append(
            [
                printable(field.name),
                f"{found['nulls']:,}",
                tqdm.format_sizeof(own.nbytes, "B"),
                f"{cell(found['min'])} to {cell(found['max'])}" if has_range else "",
                "" if found.get("mean") is None else cell(found["mean"]),
                distinct,
                str(own),
                values,
            ]
        )
    return rows, lines


def _values(feed: Feed, name: str, classes: dict[str, dict[int, str]]) -> tuple[str, str]:
    """Gives the number of distinct values, and their counts if they are few."""
    counts = statistics_of(feed, [name], {"top": _SMALL_SET})
    distinct = int(counts.schema.metadata[b"distinct"])
    pairs = zip(
        times_as_text(counts["value"]).to_pylist(), counts["count"].to_pylist(), strict=True
    )
    listed = (f"{cell(value, classes.get(name))}: {count:,}" for value, count in pairs)
    return f"{distinct:,}", "\n".join(listed) if distinct <= _SMALL_SET else ""
