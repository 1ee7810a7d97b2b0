"""`summary` and `value_counts`, worked out batch by batch."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.columns.schemas import is_list, is_number
from lancefeed_core.messages import quoted
from lancefeed_server.rows.codes import MAX_VALUES_BYTES

_MIN_MERGED_BYTES = 16 << 20
_TEXT = (pa.string(), pa.large_string())


def summary(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
    columns = [_Summary(kind) for kind in schema.types]
    for batch in batches:
        for column, values in zip(columns, batch.columns, strict=True):
            column.add(values)
    return pa.table([column.result() for column in columns], schema.names)


def value_counts(
    batches: Iterable[pa.RecordBatch], column: pa.Field, min_count: int, top: int | None
) -> pa.Table:
    nothing = _values(pa.array([], column.type))
    if pa.types.is_nested(nothing.type):
        raise ValueError(
            f"value_counts() counts numbers, times and text, and {quoted(column.name)} is "
            f"{column.type}: select one of its fields"
        )
    parts, waiting = [pa.table({"value": nothing, "count": pa.array([], pa.int64())})], 0
    for batch in batches:
        parts.append(pa.table(pc.value_counts(_values(batch[0])).flatten(), ["value", "count"]))
        # Merging costs the known values again, so it waits for as many new ones.
        if (waiting := waiting + parts[-1].nbytes) > max(_MIN_MERGED_BYTES, parts[0].nbytes):
            parts, waiting = [_merged(parts, column.name)], 0
    counts = _merged(parts, column.name)
    kept = counts.filter(pc.greater_equal(counts["count"], min_count))
    kept = kept.sort_by([("count", "descending"), ("value", "ascending")])[:top]
    return kept.replace_schema_metadata({"distinct": str(len(counts))})


def _merged(parts: list[pa.Table], name: str) -> pa.Table:
    grouped = pa.concat_tables(parts).group_by("value", use_threads=False)
    merged = grouped.aggregate([("count", "sum")])
    if merged.nbytes > MAX_VALUES_BYTES:
        raise ValueError(
            f"the distinct values of column {quoted(name)} take over {MAX_VALUES_BYTES >> 20} MiB: "
            "count fewer rows, or buckets such as hash(column) % 1000000"
        )
    return pa.table({"value": merged["value"], "count": merged["count_sum"]})


def _values(column: pa.Array) -> pa.Array:
    """Gives the items of lists, without nulls and NaN."""
    while is_list(column.type):
        column = column.flatten()
    if not pa.types.is_floating(column.type):
        return column.drop_null()
    column = pc.add(column.cast(pa.float64()), 0.0)  # It makes 0 of -0.
    return column.filter(pc.invert(pc.is_null(column, nan_is_null=True)))


@dataclass
class _Summary:
    kind: pa.DataType
    rows: int = 0
    nulls: int = 0
    extremes: list[pa.Scalar] = field(default_factory=list)
    items: int = 0
    origin: float = 0.0  # the first item, from which `mean` counts
    mean: float = 0.0
    squares: float = 0.0  # of the items' distances from their mean

    def __post_init__(self) -> None:
        self._item_kind = item = _values(pa.array([], self.kind)).type
        self._has_mean = is_number(item) or pa.types.is_decimal(item) or item == pa.bool_()
        self._has_range = self._has_mean or pa.types.is_temporal(item) or item in _TEXT

    def add(self, column: pa.Array) -> None:
        values = _values(column)
        self.rows += len(column)
        self.nulls += column.null_count if is_list(column.type) else len(column) - len(values)
        if len(values) and self._has_range:
            self.extremes = _extremes(pa.array([*self.extremes, *_extremes(values)], values.type))
        if len(values) and self._has_mean:
            self._add_moments(values.cast(pa.float64(), safe=False).to_numpy())

    def _add_moments(self, values: np.ndarray) -> None:
        """Uses Chan's formula, around an origin, so that items far from 0 lose no digits."""
        if not self.items and np.isfinite(values[0]):
            self.origin = values[0]
        with np.errstate(invalid="ignore", over="ignore"):
            values = values - self.origin
            mean, total = values.mean(), self.items + len(values)
            shift, share = mean - self.mean, len(values) / total
            self.squares += np.square(values - mean).sum() + shift**2 * self.items * share
            self.mean += shift * share if np.isfinite(self.mean) else mean
        self.items = total

    def result(self) -> pa.StructArray:
        found = {"count": pa.array([self.rows - self.nulls]), "nulls": pa.array([self.nulls])}
        if self._has_range:
            extremes = pa.array(self.extremes or [None] * 2, self._item_kind)
            found |= {"min": extremes[:1], "max": extremes[1:]}
        if self._has_mean:
            mean = self.origin + self.mean
            moments = [mean, np.sqrt(self.squares / self.items)] if self.items else [None] * 2
            both = pa.array(moments, pa.float64())
            found |= {"mean": both[:1], "std": both[1:]}
        return pa.StructArray.from_arrays(list(found.values()), list(found))


def _extremes(values: pa.Array) -> list[pa.Scalar]:
    if pa.types.is_duration(values.type):  # Arrow has no minimum for those.
        return [each.cast(values.type) for each in _extremes(values.view(pa.int64()))]
    return list(pc.min_max(values).values())
