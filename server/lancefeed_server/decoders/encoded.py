"""What the decoders have in common: columns of files, rows that fail, and where a clip starts."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from lancefeed_core.media import STARTS, Settings
from lancefeed_core.messages import quoted
from lancefeed_core.order.permutation import derive_key, scramble, uniform_draws
from lancefeed_server.functions.errors import RowError
from lancefeed_server.functions.masking import note_fault

_BYTES_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())


class Files:
    """Bytes, or Hugging Face's struct. `kind` is "image", "sound" or "video"."""

    def __init__(self, name: str, column: pa.Array, kind: str) -> None:
        column, paths = getattr(column, "storage", column), None
        if pa.types.is_struct(column.type):
            fields = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
            column, paths = fields.get("bytes", column), fields.get("path")
        if column.type not in _BYTES_TYPES and not (paths and pa.types.is_null(column.type)):
            raise ValueError(f"column {quoted(name)} has type {column.type}, not encoded {kind}s")
        self._column, self._paths, self._kind = column, paths, kind

    def __getitem__(self, row: int) -> bytes:
        if data := self._column[row].as_py():
            return data
        if path := self._paths and self._paths[row].as_py():
            raise ValueError(
                f"the {self._kind} is stored as a path, {quoted(str(path))}, and workers open no "
                f"paths: write the dataset with the {self._kind}s' bytes in it"
            )
        raise ValueError(f"the {self._kind} is {'null' if data is None else 'empty'}")


def each_row(
    settings: Settings,
    rows: int,
    decode: Callable[[int], object],
    faults: type[Exception] = ValueError,
) -> np.ndarray:
    """Decodes each row and returns which succeeded, or raises if a failure is not to be masked."""
    is_valid = np.ones(rows, bool)
    for row in range(rows):
        try:
            decode(row)
        except faults as error:
            if isinstance(error, ConnectionError | MemoryError):
                raise
            if settings.on_error == "raise":
                remedy = 'To go on without it, pass on_error="mask"'
                raise RowError(
                    row, f"column {quoted(settings.column)}: {error}. {remedy}"
                ) from None
            is_valid[row] = False
            note_fault(row, f"{settings.call}, column {quoted(settings.column)}: {error}")
    return is_valid


def result(
    settings: Settings, columns: dict[str, pa.Array], is_valid: np.ndarray
) -> pa.RecordBatch:
    masks = {f"{settings.column}_valid": is_valid} if settings.on_error == "mask" else {}
    return pa.record_batch(columns | masks)


def as_tensors(values: np.ndarray) -> pa.Array:
    kind = pa.fixed_shape_tensor(pa.from_numpy_dtype(values.dtype), values.shape[1:])
    return kind.wrap_array(
        pa.FixedSizeListArray.from_arrays(values.reshape(-1), type=kind.storage_type)
    )


class Starts:
    def __init__(self, start: str, batch: pa.RecordBatch, seeds: np.ndarray) -> None:
        self._start = start
        self._draws = uniform_draws(scramble(seeds, derive_key("start")), 1)[:, 0]
        self._column = None if start in STARTS else batch[start]
        kind = pa.float64() if self._column is None else self._column.type
        if not (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
            raise ValueError(f"start: column {quoted(start)} is {kind}, not a number of seconds")

    def fixed(self, row: int) -> float | None:
        """Returns the start in seconds, if it does not depend on how long the file is."""
        if self._column is None:
            return 0.0 if self._start == "first" else None
        if (seconds := self._column[row].as_py()) is None or not 0 <= seconds < 1e9:
            raise ValueError(f"its start in column {quoted(self._start)} is {seconds}")
        return float(seconds)

    def within(self, row: int, spare_seconds: float) -> float:
        if (fixed := self.fixed(row)) is not None:
            return fixed
        return max(0, spare_seconds) * (0.5 if self._start == "center" else float(self._draws[row]))
