"""Rows of different lengths."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any


@dataclass(eq=False)  # not frozen, since Lightning casts a batch by setting its fields
class Ragged:
    """Holds a batch of lists that differ in length. It has `len`, indexing and slicing.

    Args:
        values: The items of all rows, end to end. It is an array, or another `Ragged` for nested
            lists.
        row_splits: Zero, and then where each row ends. So row i is
            `values[row_splits[i]:row_splits[i + 1]]`.

    Example:
        >>> tokens = next(iter(lancefeed.Feed("sample/reviews", columns="tokens").batch(2)))
        >>> tokens["tokens"]
        Ragged(values=array([1, 2, 3, 4]), row_splits=array([0, 3, 4]))
        >>> tokens["tokens"].to_list()
        [[1, 2, 3], [4]]
    """

    values: Any
    row_splits: Any

    def __len__(self) -> int:
        return len(self.row_splits) - 1

    def __getitem__(self, index: int | slice) -> Any:
        """Returns one row, or consecutive ones."""
        rows = range(len(self))[index]
        if isinstance(rows, int):
            return self.values[self.row_splits[rows] : self.row_splits[rows + 1]]
        if rows.step != 1:
            raise ValueError("a slice of a Ragged cannot have a step")
        splits = self.row_splits[rows.start : rows.start + len(rows) + 1]
        return Ragged(self.values[splits[0] : splits[-1]], splits - splits[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def to(self, *where: Any, **options: Any) -> "Ragged":
        """Moves or casts PyTorch tensors, as `Tensor.to` does.

        `row_splits` follows only to the device.
        """
        if self._has_strings:
            return self
        values = self.values.to(*where, **options)
        device = (values.row_splits if isinstance(values, Ragged) else values).device
        non_blocking = options.get("non_blocking", False)
        return Ragged(values, self.row_splits.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Ragged":
        """Pins PyTorch tensors, as `Tensor.pin_memory` does."""
        if self._has_strings:
            return self
        return Ragged(self.values.pin_memory(), self.row_splits.pin_memory())

    @property
    def _has_strings(self) -> bool:
        """Tells whether the values are strings, for which PyTorch has no tensor."""
        values = self.values
        return values._has_strings if isinstance(values, Ragged) else values.dtype == object

    def to_list(self) -> list:
        """Returns the rows as nested Python lists."""
        values = self.values.to_list() if isinstance(self.values, Ragged) else self.values.tolist()
        return [values[start:stop] for start, stop in pairwise(self.row_splits.tolist())]
