"""How rows are presented: fills, padding, sparseness and the structure of an element.

Keys are dotted tensor names. Those of columns that a later select dropped are never looked up.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from lancefeed_core.columns.describe import Leaf
from lancefeed_core.columns.pad import Pad

Names = str | tuple[str, ...]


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
        """Returns the name of each mask, and what must be read to make it."""
        padded = {pad.mask: name for name, pad in self.pads.items() if pad.mask}
        return {f"{name}_valid": name for name in self.null_masks} | padded

    @property
    def has_told_sizes(self) -> bool:
        return any(pad.told_size_or for pad in self.pads.values())

    def mentions(self, column: str) -> bool:
        return any(is_within(name, column) for name in (*self.fills, *self.pads, *self.sparse))

    def depends_on_neighbours(self, leaves: tuple[Leaf, ...]) -> bool:
        """Tells whether a row's shape depends on the other rows in its batch."""
        return any(
            leaf.name in self.sparse
            or (leaf.name in self.pads and None in self.pads[leaf.name].sizes)
            for leaf in leaves
        )

    def element(self, tensors: Mapping[tuple[str, ...], Any]) -> Any:
        """Arranges finished tensors as the dict or tuple that a program gets."""
        element: dict[str, Any] = {}
        for path, tensor in tensors.items():
            parent = element
            for key in path[:-1]:
                parent = parent.setdefault(key, {})
            parent[path[-1]] = tensor
        if not self.supervised:
            return element
        parts = tuple(
            element[part] if isinstance(part, str) else {name: element[name] for name in part}
            for part in self.supervised
        )
        return parts if parts[1:] else parts[0]


def tuples(structure: Any) -> Any:
    """Turns lists into tuples, at any depth.

    tf.data would stack a list into one tensor. Keras takes a tuple for a list of inputs.
    """
    if type(structure) in (list, tuple):
        return tuple(map(tuples, structure))
    if type(structure) is dict:
        return {key: tuples(value) for key, value in structure.items()}
    return structure


def is_within(name: str, column: str) -> bool:
    return name == column or name.startswith(column + ".")
