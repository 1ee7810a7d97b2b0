"""Columns that `write_columns` or `lancefeed add` fills in. A null there is a value yet to come."""

import json
from contextlib import suppress

import pyarrow as pa

from lancefeed_core.columns.schemas import is_list, nested_fields
from lancefeed_core.messages import quoted

MADE_KEY = b"lancefeed:made"  # Its JSON says what made the column. Users' tables hold it.
NEXT_PREFIX = "_lancefeed_next_"  # of a column that will take another's place once it is whole


def is_made(field: pa.Field) -> bool:
    return MADE_KEY in (field.metadata or {})


def check_values(field: pa.Field, column: pa.Array) -> None:
    """Raises if a value is yet to come. A history or a join may have made lists of them."""
    own = field
    while not is_made(own) and is_list(own.type):
        own, column = own.type.value_field, column.flatten()
    if is_made(own) and column.null_count:
        raise ValueError(still_blank(own.with_name(field.name)))


def holds_made(field: pa.Field) -> bool:
    return any(map(is_made, nested_fields(field)))


def still_blank(field: pa.Field) -> str:
    """Returns the message for a row that has no value in this column."""
    command = "what made it"
    with suppress(ValueError, LookupError, TypeError):
        command = quoted(json.loads(field.metadata[MADE_KEY])["command"])
    return (
        f"column {quoted(field.name)} has no value yet: run {command} again, which fills only such "
        f"rows. Or leave them out with a filter for IS NOT NULL, or use fill_null()"
    )
