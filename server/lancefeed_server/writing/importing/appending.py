"""Whether rows fit each other, and the table that they are to be added to."""

from collections.abc import Collection
from itertools import combinations

import lance
import pyarrow as pa

from lancefeed_core.columns.made import MADE_KEY
from lancefeed_core.columns.schemas import LENGTH_OF_KEY, is_blob
from lancefeed_core.messages import quoted
from lancefeed_core.query.select import quote_name
from lancefeed_server.writing.importing.formats.format import Header, Survey
from lancefeed_server.writing.importing.text import TOKENIZER_KEY
from lancefeed_server.writing.importing.types import fits


def extended(existing: pa.Schema, new: pa.Schema) -> pa.Schema:
    """Extends the table's schema with the columns that only the new rows have."""
    for stored in existing:
        metadata = stored.metadata or {}
        if stored.name not in new.names:
            if LENGTH_OF_KEY in metadata and MADE_KEY not in metadata:
                raise ValueError(
                    "--append: the table was imported with a --tokenizer, so these rows need it too"
                )
            continue
        field = new.field(stored.name)
        is_bytes = fits(field.type, pa.large_binary())
        if not (fits(field.type, stored.type) or (is_blob(stored) and is_bytes)):
            raise ValueError(
                f"--append: column {quoted(field.name)} is {field.type} in the sources, and "
                f"{stored.type} in the table. --type can convert it"
            )
        ours = (field.metadata or {}).get(TOKENIZER_KEY)
        if ours and metadata.get(TOKENIZER_KEY, ours) != ours:
            raise ValueError(
                "--append: the table has the tokens of another tokenizer or chat template"
            )
    return pa.schema(
        [*existing, *(f for f in new if f.name not in existing.names)], existing.metadata
    )


def check_one_table(found: Survey, locations: Collection[str]) -> None:
    """Raises if the files seem to be different tables.

    A file may lack a column that came later. Two that each lack the other's are two tables.
    """
    headers = (
        (trait.kind, place)
        for trait, place in found.items()
        if isinstance(trait.kind, Header) and place.location in locations
    )
    for (one, first), (other, second) in combinations(headers, 2):
        ours, theirs = (
            {*a.names} - a.optional - {*b.names} for a, b in ((one, other), (other, one))
        )
        if ours and theirs and first != second:
            raise ValueError(
                f"{first} has a column {quoted(min(ours))}, and {second} has {quoted(min(theirs))} "
                "instead, so they seem to be different tables: import each by itself. To stack "
                "them with nulls, name all the columns that you want in --columns"
            )


def check_none_missing(
    table: lance.LanceDataset, expected: Collection[str], given: Collection[str], found: Survey
) -> None:
    """Raises if the new files lack a column that the table needs.

    A column that has had a value in every row is not left empty unasked.

    Args:
        expected: The table's columns that the sources should have.
        given: Those that the new rows get from anywhere.
    """
    lacking: dict[str, object] = {name: "the sources" for name in expected if name not in given}
    headers = {t.kind: place for t, place in found.items() if isinstance(t.kind, Header)}
    for name in {name for header in headers for name in header.names} & {*expected}:
        for header, place in headers.items():
            if name not in header.names:
                lacking.setdefault(name, place)
    for name, where in sorted(lacking.items()):
        if is_blob(table.schema.field(name)) or not table.count_rows(f"{quote_name(name)} IS NULL"):
            raise ValueError(
                f"--append: every row of the table has a {quoted(name)}, and there is none in "
                f"{where}. To add the rows with nulls there, name that column in --columns"
            )
