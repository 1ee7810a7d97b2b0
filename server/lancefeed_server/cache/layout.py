"""Where a block has the values of its rows. `writing` and `gathering` follow it.

Each column is a tree of nodes, and each node has a buffer for its nulls and one for its values or
offsets. A block starts with a pointer for each buffer: item i is at the block's start, plus the
pointer, plus i widths. Columns of plain numbers come first, at the same place in every block.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import pyarrow as pa

from lancefeed_core.columns.schemas import child_fields

NO_NULLS = -(1 << 63)  # in place of a pointer
POINTER_BYTES = 8
NUMBER_WIDTHS = (1, 2, 4, 8)
INLINE_BYTES = 12  # that Arrow's views hold themselves, so a block ends with that many to spare
_FLAG_BITS = 63


@dataclass(frozen=True)
class Node:
    kind: pa.DataType
    number: int
    children: tuple["Node", ...]
    width: int  # of its values or its offsets; 0 if it has neither
    has_offsets: bool

    @property
    def nulls_pointer(self) -> int:
        return 2 * self.number

    @property
    def pointer(self) -> int:
        return 2 * self.number + 1

    @property
    def flag(self) -> int:
        """Marks a block in which it has a null. Nodes may share one."""
        return 1 << self.number % _FLAG_BITS


@dataclass(frozen=True)
class Layout:
    schema: pa.Schema
    block_rows: int
    columns: tuple[Node, ...]
    pointers: int
    fixed_places: dict[int, int]  # by node: where a column of plain numbers starts in a block

    @classmethod
    def of(cls, schema: pa.Schema, block_rows: int) -> "Layout":
        numbers = count()
        columns = tuple(_node(kind, numbers) for kind in schema.types)
        pointers = 2 * next(numbers)
        places, end = {}, pointers * POINTER_BYTES
        for column in columns:
            if not column.has_offsets and column.width in NUMBER_WIDTHS:
                places[column.number] = end
                end += aligned(block_rows * column.width)
        return cls(schema, block_rows, columns, pointers, places)


def aligned(size: int) -> int:
    return -(-size // POINTER_BYTES) * POINTER_BYTES


def can_hold(kind: pa.DataType) -> bool:
    is_nested = _is_list(kind) or pa.types.is_fixed_size_list(kind) or pa.types.is_struct(kind)
    is_leaf = is_string(kind) or bool(_width(kind))
    return is_leaf or (is_nested and all(can_hold(each.type) for each in child_fields(kind)))


def is_string(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.string(), pa.large_binary(), pa.large_string())


def is_large(kind: pa.DataType) -> bool:
    """Tells whether Arrow's own offsets for it have 64 bits."""
    return kind in (pa.large_binary(), pa.large_string()) or pa.types.is_large_list(kind)


def _node(kind: pa.DataType, numbers: Iterator[int]) -> Node:
    number, has_offsets = next(numbers), is_string(kind) or _is_list(kind)
    kinds = [pa.uint8()] if is_string(kind) else [each.type for each in child_fields(kind)]
    children = tuple(_node(each, numbers) for each in kinds)
    return Node(kind, number, children, POINTER_BYTES if has_offsets else _width(kind), has_offsets)


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_map(kind)


def _width(kind: pa.DataType) -> int:
    """Returns the bytes that one value takes. A bool takes a byte here."""
    is_fixed = (
        pa.types.is_primitive(kind)
        or pa.types.is_fixed_size_binary(kind)
        or pa.types.is_decimal(kind)
    )
    return -(-kind.bit_width // 8) if is_fixed and not pa.types.is_null(kind) else 0
