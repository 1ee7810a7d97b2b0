"""Puts pieces into the table: one new file for each of their fragments, and one commit."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import lance
import numpy as np
import pyarrow as pa
import tenacity
from lance.fragment import DataFile, FragmentMetadata
from pyroaring import BitMap

from lancefeed_core.arrays import Indices
from lancefeed_core.query.select import quote_name
from lancefeed_server.storage import deletions
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.plan import Output, Plan, Query
from lancefeed_server.storage.snapshot import Snapshot
from lancefeed_server.writing.columns.destination import Destination
from lancefeed_server.writing.columns.staging import (
    Piece,
    field_ids,
    files_of,
    new_file,
    origin_of,
    staged,
)
from lancefeed_server.writing.commits import retrying

_PART_BYTES, _MAX_PART_ROWS = 16 << 20, 1 << 18
_TOMBSTONE = -2  # in place of the id of a field that a newer file holds

Choice = Callable[[int, bool], bool]  # It takes a fragment's id, and whether its pieces cover it.


@retrying
@tenacity.retry(  # Another host has committed a piece first, and removed it.
    retry=tenacity.retry_if_exception_type(FileNotFoundError),
    stop=tenacity.stop_after_attempt(20),
    reraise=True,
)
def commit_pieces(destination: Destination, is_due: Choice) -> tuple[set[int], set[int]]:
    """Gives the ids of the fragments that it has filled, and of those where it has dropped a piece.

    A piece is dropped if its rows have been compacted or rewritten since they were read.
    """
    if not destination.definition:
        return set(), set()
    # Listed first, so that no piece is from a later version than the one that judges it.
    pieces = staged(destination.snapshot, definition_id := destination.definition.id)
    destination.reopen()
    if not destination.definition or destination.definition.id != definition_id:
        raise RuntimeError(f"the columns {destination.names} were changed meanwhile: run it again")
    snapshot, fresh, stale = destination.snapshot, defaultdict[int, list[Piece]](list), []
    indices = {fragment: index for index, fragment in enumerate(snapshot.fragment_ids.tolist())}
    for piece in pieces:
        index = indices.get(piece.fragment)
        if index is not None and _is_usable(piece, snapshot, index, destination.names):
            fresh[index].append(piece)
        else:
            stale.append(piece)
    rows = np.diff(snapshot.starts)
    due = {
        index: own
        for index, own in fresh.items()
        if is_due(own[0].fragment, sum(len(each.positions) for each in own) >= rows[index])
    }
    if due:
        _commit(destination, due)
    for piece in [*stale, *(each for own in due.values() for each in own)]:
        _remove(piece, snapshot)
    return {own[0].fragment for own in due.values()}, {piece.fragment for piece in stale}


def _is_usable(piece: Piece, snapshot: Snapshot, index: int, names: list[str]) -> bool:
    is_fresh = piece.origin <= origin_of(snapshot, index, names)
    return is_fresh and files_of(snapshot).contains(f"data/{piece.file}")


def _remove(piece: Piece, snapshot: Snapshot) -> None:
    """Removes staged pieces.

    A whole piece may be some version's own file, so that is left to Lance's clean-up.
    """
    for path in [piece.note] if piece.is_whole else [piece.note, f"data/{piece.file}"]:
        with suppress(FileNotFoundError), reading(snapshot.label):
            files_of(snapshot).delete_file(path)


def _commit(destination: Destination, pieces: dict[int, list[Piece]]) -> None:
    dataset, updated = destination.snapshot.dataset, list[FragmentMetadata]()
    own = {each for n in destination.names for each in field_ids(dataset.lance_schema.field(n))}
    for index, own_pieces in pieces.items():
        manifest = destination.snapshot.fragments[index].metadata
        whole = next((each.file for each in own_pieces if each.is_whole), None)
        file = DataFile.create(dataset, whole or _merged(destination, index, own_pieces, own))
        others = [_without(each, own) for each in manifest.files]
        kept = [each for each in others if {*each.fields} != {_TOMBSTONE}]
        updated.append(replace(manifest, files=[*kept, file]))
    updating = lance.LanceOperation.Update(
        updated_fragments=updated, fields_modified=sorted(own), update_mode="rewrite_columns"
    )
    lance.LanceDataset.commit(dataset, updating, dataset.version)


def _without(file: DataFile, fields: set[int]) -> DataFile:
    kept = [_TOMBSTONE if each in fields else each for each in file.fields]
    versions = file.file_major_version, file.file_minor_version
    return DataFile(
        file.path, kept, file.column_indices, *versions, file.file_size_bytes, file.base_id
    )


def _merged(destination: Destination, index: int, pieces: list[Piece], fields: set[int]) -> str:
    """Writes a file with the pieces' values among those that the fragment has. Gives its name."""
    snapshot, columns = destination.snapshot, destination.columns
    manifest, files = snapshot.fragments[index].metadata, files_of(snapshot)
    has_values = any(fields.intersection(file.fields) for file in manifest.files)
    live = np.flatnonzero(deletions.live_mask(snapshot, index) & has_values)
    outputs = {name: Output(quote_name(name), (name,)) for name in columns.names}
    plan = Plan.of(snapshot, Query((), outputs), allow_outside=True)
    with reading(snapshot.label):
        readers = [files.open_reader(f"data/{each.file}") for each in pieces]
        row_bytes = max(files.size(f"data/{p.file}") // len(p.positions) for p in pieces)
    size = min(_MAX_PART_ROWS, _PART_BYTES // (row_bytes + 1) + 1)

    def sources(start: int, stop: int) -> Iterator[tuple[Indices, list[pa.RecordBatch]]]:
        """Gives positions between those, and their values."""
        span, is_new = BitMap(range(start, stop)), np.zeros(stop - start, bool)
        for piece, reader in zip(pieces, readers, strict=True):
            if len(own := np.array((piece.positions & span).to_array(), np.int64)):
                with reading(snapshot.label):
                    first = piece.positions.rank(int(own[0])) - 1
                    read = reader.read_range(first, len(own), batch_size=size).to_table()
                is_new[own - start] = True
                yield own, list(map(columns.to_wire, read.to_batches()))
        old = np.arange(*live.searchsorted([start, stop]))
        if len(old := old[~is_new[live[old] - start]]):
            yield live[old], list(plan.read(snapshot.starts[index] + old, size))

    name, writer = new_file(snapshot, columns)
    for start in range(0, manifest.physical_rows, size):
        stop = min(manifest.physical_rows, start + size)
        places, batches = np.full(stop - start, -1), list[pa.RecordBatch]()
        for positions, more in sources(start, stop):
            places[positions - start] = sum(map(len, batches)) + np.arange(len(positions))
            batches += more
        table = pa.Table.from_batches([b.cast(columns.wire) for b in batches], columns.wire)
        if len(table) != len(places) or (places != np.arange(len(places))).any():
            table = table.take(pa.array(places, mask=places < 0))
        for batch in table.to_batches():
            writer.write_batch(columns.to_typed(batch))
    writer.close()
    return name
