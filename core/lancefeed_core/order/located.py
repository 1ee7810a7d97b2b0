"""What positions of an order yield."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lancefeed_core.arrays import Indices, running_total

# Columns that a stage adds to the stored ones, and their types.
VALID = "_valid"  # false for a row that only fills a batch up
PADDED_SIZE = "_bucket"  # what the row's batch is padded to
COPY = "_copy"  # tells apart a row's copies in one epoch. It is never sent
ADDED_TYPES = {VALID: "bool", PADDED_SIZE: "int32"}


@dataclass(frozen=True)
class Located:
    """Rows in the order of their delivery."""

    numbers: Indices  # among the rows that match the query; for a whole mix, the sources
    epochs: tuple[int, ...] = ()  # those that the rows belong to, which may be past 64 bits
    which_epoch: Indices | None = None  # an index into them for each row, if there are several
    added: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Any) -> "Located":
        which = None if self.which_epoch is None else self.which_epoch[rows]
        added = {name: values[rows] for name, values in self.added.items()}
        return Located(self.numbers[rows], self.epochs, which, added)

    def adding(self, name: str, values: np.ndarray) -> "Located":
        return replace(self, added=self.added | {name: values})

    def by_epoch(self, value_of: Callable[[int], int]) -> Indices:
        """Returns for each row the value for its epoch."""
        values = np.array([value_of(epoch) for epoch in self.epochs] or [0], np.int64)
        return values[self._which]

    @property
    def _which(self) -> Indices:
        return np.zeros_like(self.numbers) if self.which_epoch is None else self.which_epoch

    @classmethod
    def joined(cls, parts: Sequence["Located"]) -> "Located":
        parts = [part for part in parts if len(part)] or parts[:1]
        before = running_total(np.array([len(part.epochs) for part in parts]))
        kinds = {name: own.dtype for part in parts for name, own in part.added.items()}
        return cls(
            np.concatenate([part.numbers for part in parts]),
            tuple(epoch for part in parts for epoch in part.epochs),
            np.concatenate([part._which + before[at] for at, part in enumerate(parts)]),
            {
                name: np.concatenate([p.added.get(name, np.zeros(len(p), kind)) for p in parts])
                for name, kind in kinds.items()
            },
        )

    def among(self, places: Indices, count: int, others: int) -> "Located":
        """Spreads the rows to those places of `count`, with the number `others` everywhere else."""

        def spread(values: np.ndarray, blank: int = 0) -> np.ndarray:
            found = np.full(count, blank, values.dtype)
            found[places] = values
            return found

        added = {name: spread(values) for name, values in self.added.items()}
        return Located(spread(self.numbers, others), self.epochs, spread(self._which), added)
