"""`write_columns`: stores what a program's function makes of each batch."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from lancefeed_core.arrays import Indices
from lancefeed_core.columns.schemas import Columns
from lancefeed_core.columns.taking import safe_to_take
from lancefeed_core.messages import quoted
from lancefeed_server.functions.calls import is_untyped
from lancefeed_server.functions.results import as_array
from lancefeed_server.writing.columns.destination import fitted
from lancefeed_server.writing.columns.filling import Pass
from lancefeed_server.writing.columns.staging import Staging
from lancefeed_server.writing.runners import progress_bar


class Step(NamedTuple):
    element: Any  # as the dataset yields it
    offsets: Indices  # for each of its rows, its place in the table, or -1 for padding


def write_steps(
    own: Pass, steps: Iterable[Step], rows: int, function: Callable[[Any], Any]
) -> None:
    """Calls the function on each step, and stores its results.

    What came before a failure is kept.
    """
    destination, writing = own.destination, None
    try:
        with progress_bar("writing", rows, unit=" rows") as progress:
            for number, (element, offsets) in enumerate(steps):
                result = function(element)
                try:
                    batch = _batch_of(result, destination.wanted.columns, len(offsets))
                    staging, columns = writing = writing or _begun(own, batch.schema)
                    batch = fitted(batch, columns)
                except (ValueError, TypeError, pa.ArrowException) as error:
                    raise ValueError(
                        f"the function's result for batch {number} cannot be stored: {error}"
                    ) from None
                if (is_padding := offsets < 0).any():
                    offsets, batch = offsets[~is_padding], safe_to_take(batch).filter(~is_padding)
                staging.add(offsets, batch)
                own.note_staged(staging.take_saved())
                progress.update(len(batch))
    finally:
        if writing:
            writing[0].save()
            own.finish(writing[0].take_saved())


def _begun(own: Pass, schema: pa.Schema) -> tuple[Staging, Columns]:
    """Prepares the columns for writing. The first result gives new columns their types."""
    if not (destination := own.destination).definition:
        if untyped := next(filter(is_untyped, schema), None):
            raise ValueError(f"{quoted(untyped.name)} has only nulls: give it a type, with pyarrow")
        destination.create(schema)
    assert destination.definition
    columns = destination.columns
    return Staging(own.snapshot, destination.definition.id, columns), columns


def _batch_of(result: Any, names: list[str], rows: int) -> pa.RecordBatch:
    if isinstance(result, pa.RecordBatch | pa.Table):
        result = dict(zip(result.schema.names, result.columns, strict=True))
    if not isinstance(result, Mapping):
        if names[1:]:
            raise ValueError(f"it must be a dict with {names}, not a {type(result).__name__}")
        result = {names[0]: result}
    if sorted(result) != names:
        raise ValueError(f"it has the columns {sorted(result)}, and must have {names}")
    arrays = {name: _column_of(result[name]) for name in names}
    for name, array in arrays.items():
        if len(array) != rows:
            raise ValueError(f"{quoted(name)} has {len(array):,} values for {rows:,} rows")
    return pa.record_batch(arrays)


def _column_of(values: Any) -> pa.Array:
    """Converts one result to a column.

    A model with one output gives `[B, 1]`, which is a plain column, so that SQL can use it.
    """
    array, is_arrow = as_array(values), isinstance(values, pa.Array | pa.ChunkedArray)
    if pa.types.is_dictionary(array.type):
        return array.dictionary_decode()
    return array.flatten() if getattr(array.type, "list_size", 0) == 1 and not is_arrow else array
