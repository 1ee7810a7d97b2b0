"""How rows are presented: fills, padding, sparseness and the structure of an element.

Keys are dotted tensor names. Those of columns that a later select dropped are never looked up.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from lancefeed_core.columns.describe import Leaf

VALID = "_valid"
Names = str | tuple[str, ...]


@dataclass(frozen=True)
class Pad:
    sizes: tuple[int | None, ...]  # for each dimension of a row; None is the batch's longest
    value: bytes  # encoded, as a fill is
    truncate: bool
    mask: str | None  # the name under which this tensor's mask appears


@dataclass(frozen=True)
class Form:
    fills: Mapping[str, bytes] = field(default_factory=dict)
    null_masks: tuple[str, ...] = ()
    pads: Mapping[str, Pad] = field(default_factory=dict)
    sparse: frozenset[str] = frozenset()
    supervised: tuple[Names, ...] = ()
    yield_fn: Callable[..., Any] | None = None
    output_signature: Any = None

    @property
    def mask_columns(self) -> dict[str, str]:
        """The name of each mask, and what must be read to make it."""
        padded = {pad.mask: name for name, pad in self.pads.items() if pad.mask}
        return {f"{name}_valid": name for name in self.null_masks} | padded

    def mentions(self, column: str) -> bool:
        return any(is_within(name, column) for name in (*self.fills, *self.pads, *self.sparse))

    def depends_on_neighbours(self, leaves: tuple[Leaf, ...]) -> bool:
        """Whether a row's shape depends on the other rows in its batch."""
        return any(
            leaf.name in self.sparse
            or (leaf.name in self.pads and None in self.pads[leaf.name].sizes)
            for leaf in leaves
        )


def is_within(name: str, column: str) -> bool:
    return name == column or name.startswith(column + ".")
