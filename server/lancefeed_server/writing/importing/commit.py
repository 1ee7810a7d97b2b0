"""One commit that adds an import's rows, takes out those that they replace, and names its page."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace

import lance
import numpy as np
import pyarrow as pa
from lance.fragment import DeletionFile, FragmentMetadata
from pyroaring import BitMap

from lancefeed_core.messages import quoted
from lancefeed_server.storage import files
from lancefeed_server.storage.page_index import proto_fields
from lancefeed_server.writing.commits import schema_with
from lancefeed_server.writing.importing.ledger import Entry

_NEXT_ROW_ID_FIELD = 14  # of a manifest, in the table format's specification


def created(
    dest: str, schema: pa.Schema, fragments: list[FragmentMetadata], notes: Mapping[bytes, bytes]
) -> lance.LanceDataset:
    """Commits a new table. From version 0, Lance too refuses to replace a table."""
    schema = schema.with_metadata({**(schema.metadata or {}), **notes})
    creating = lance.LanceOperation.Overwrite(schema, fragments)
    return lance.LanceDataset.commit(dest, creating, 0, max_retries=0, enable_stable_row_ids=True)


def extended(
    dest: str,
    table: lance.LanceDataset,
    fragments: list[FragmentMetadata],
    replaced: Sequence[Entry],
    notes: Mapping[bytes, bytes],
) -> lance.LanceDataset:
    """Raises `CommitConflictError` if the table has changed since it was opened.

    A merge is the one operation of Lance's that changes both the fragments and the schema.
    """
    kept = _without(dest, table, replaced)
    schema = schema_with(table, notes)
    numbered_by_lance = [replace(each, id=0) for each in fragments]
    merging = lance.LanceOperation.Merge([*kept, *numbered_by_lance], schema, True)
    return lance.LanceDataset.commit(dest, merging, table.version, max_retries=0)


def next_row_id(table: lance.LanceDataset | None) -> int | None:
    """Returns the id of the first row that is added to this version.

    None if its ids are not stable.
    """
    if table is None:
        return 0
    if not table.has_stable_row_ids:
        return None
    return dict(proto_fields(table._ds.serialized_manifest())).get(_NEXT_ROW_ID_FIELD, 0)


def check_replaceable(table: lance.LanceDataset, entry: Entry) -> None:
    """Raises if a file's rows can no longer be found by their ids.

    An overwrite gives all rows new ids, and leaves none with an id as low as this file's.
    """
    reason = None
    if entry.first_id is None or entry.rows is None:
        reason = "it came in before release 0.3.0, or the table has no stable row ids"
    elif not table.scanner(
        [], f"_rowid < {entry.first_id + entry.rows}", 1, with_row_id=True
    ).to_table():
        reason = "they have all been deleted, or the table has been written anew"
    if reason:
        raise ValueError(
            f"--replace cannot find the rows of {quoted(entry.location)}, since {reason}. Import "
            "into a new table; or delete those rows yourself, and give the file another name"
        )


def _without(dest: str, table: lance.LanceDataset, gone: Sequence[Entry]) -> list[FragmentMetadata]:
    if not gone:
        return [fragment.metadata for fragment in table.get_fragments()]
    spans = sorted((each.first_id or 0, each.rows or 0) for each in gone)
    edges = np.array([edge for first, rows in spans for edge in (first, first + rows)], np.uint64)
    found = []
    for fragment in table.get_fragments():
        live = fragment.scanner(columns=[], with_row_id=True, with_row_address=True).to_table()
        stays = edges.searchsorted(live["_rowid"].to_numpy(), "right") % 2 == 0
        offsets = live["_rowaddr"].to_numpy()[stays].astype(np.uint32)
        is_touched = not stays.all()
        found.append(
            _only(dest, table, fragment.metadata, offsets) if is_touched else fragment.metadata
        )
    return found


def _only(
    dest: str, table: lance.LanceDataset, fragment: FragmentMetadata, offsets: np.ndarray
) -> FragmentMetadata:
    """Deletes all of a fragment's rows but these.

    Lance writes no deletion file for all of a fragment's rows, and a merge cannot drop one.
    """
    deleted = BitMap(offsets).flip(0, fragment.physical_rows)
    file_id = secrets.randbits(63)
    files.write(
        f"{dest}/_deletions/{fragment.id}-{table.version}-{file_id}.bin", deleted.serialize()
    )
    return replace(
        fragment, deletion_file=DeletionFile(table.version, file_id, "bitmap", len(deleted))
    )
