"""Values that have been worked out, and are not yet in the table.

Lance replaces a column for a whole fragment at once, and a fragment may take hours. So values are
kept as they come, in *pieces*: a file with those of some rows of one fragment, and a note that says
which. A piece that covers its fragment becomes the table's own file, with no copy.
"""

import array
import json
import secrets
import time
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from lance.file import LanceFileSession, LanceFileWriter
from pyroaring import BitMap

from lancefeed_core.arrays import Indices, ascends, groups
from lancefeed_core.columns.made import NEXT_PREFIX, is_made
from lancefeed_core.columns.schemas import Columns, batch_bytes
from lancefeed_server.storage import deletions
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.snapshot import Snapshot

FOLDER = "_columns"
SAVE_SECONDS = 60.0  # A kill loses the work of at most this long.
_HELD_BYTES = 16 << 20  # Rows that come out of order are sorted within this.


@dataclass(frozen=True)
class Piece:
    note: str  # its path in the table's folder
    file: str  # its name among the table's data files
    fragment: int  # its id
    positions: BitMap  # among the rows that the fragment stores
    origin: set[str]  # as `origin_of` gave it, for the version that was read
    is_whole: bool  # It has every row that the fragment stores.


def files_of(snapshot: Snapshot) -> LanceFileSession:
    return snapshot.files_in(snapshot.location, None)


def field_ids(field: Any) -> Iterator[int]:
    """Lists the ids of one of Lance's fields, and of all that are within it."""
    yield field.id()
    for child in field.children():
        yield from field_ids(child)


def origin_of(snapshot: Snapshot, index: int, names: list[str]) -> set[str]:
    """Stands for what a fragment's rows hold. While all of it still holds, no value is stale.

    An update moves a row, or else writes a file for its column. A made column only gets values
    where it had none, or is replaced as a whole.
    """
    manifest, found = snapshot.fragments[index].metadata, {f"for {names}"}
    paths = {field: file.path for file in manifest.files for field in file.fields}
    for field, typed in zip(
        snapshot.dataset.lance_schema.fields(), snapshot.storage_schema, strict=True
    ):
        if not is_made(typed):
            found |= {f"{each} in {paths.get(each)}" for each in field_ids(field)}
        elif typed.name not in names and not typed.name.startswith(NEXT_PREFIX):
            found.add(f"{field.id()}")
    return found | {f"over {[each.data_file.path for each in manifest.overlays]}"}


def staged(snapshot: Snapshot, definition_id: str) -> list[Piece]:
    """Lists the pieces of all hosts, and of runs that were killed."""
    files, pieces = files_of(snapshot), []
    for note in files.list(f"{FOLDER}/{definition_id}"):
        with suppress(FileNotFoundError), reading(snapshot.label):  # Another host has used it.
            if note.endswith(".note"):
                (row,) = files.open_reader(note).read_all().to_table().to_pylist()
                positions, origin = BitMap.deserialize(row["positions"]), json.loads(row["origin"])
                known = {key: row[key] for key in ("file", "fragment", "is_whole")}
                pieces.append(Piece(note, positions=positions, origin={*origin}, **known))
    return pieces


def new_file(snapshot: Snapshot, columns: Columns) -> tuple[str, LanceFileWriter]:
    name, version = f"{secrets.token_hex(16)}.lance", snapshot.dataset.data_storage_version
    return name, files_of(snapshot).open_writer(
        f"data/{name}", schema=columns.typed, version=version, keep_original_array=True
    )


class Staging:
    """Takes values for the rows of one snapshot, in any order."""

    def __init__(self, snapshot: Snapshot, definition_id: str, columns: Columns) -> None:
        self._snapshot, self._id, self._columns = snapshot, definition_id, columns
        self._saved: deque[dict[int, int]] = deque()
        self._held: list[tuple[Indices, pa.RecordBatch]] = []
        self._held_bytes, self._saved_at = 0, time.monotonic()
        self._file: tuple[str, LanceFileWriter] | None = None
        self._index, self._positions = -1, BitMap()  # of the fragment of that file
        # The next batches are worked out while the last ones are written.
        self._thread = ThreadPoolExecutor(1, "lancefeed-columns")
        self._writing: Future = self._thread.submit(int)

    def add(self, offsets: Indices, batch: pa.RecordBatch) -> None:
        """Adds the values of some rows.

        The batch has the columns' storage types. A function may fill its buffers again.
        """
        self._held.append((offsets, pa.concat_batches([batch])))
        self._held_bytes += batch_bytes(batch) + offsets.nbytes
        if time.monotonic() - self._saved_at > SAVE_SECONDS:
            self.save()
        elif self._held_bytes > _HELD_BYTES:
            self._write_held()

    def save(self) -> None:
        """Stores all that was added, so that a kill no longer loses it."""
        self._write_held()
        self._writing.result()
        self._close_file()
        self._saved_at = time.monotonic()

    def take_saved(self) -> Counter[int]:
        """Gives the rows that were saved since the last time, by the ids of their fragments."""
        saved: Counter[int] = Counter()
        while self._saved:
            saved.update(self._saved.popleft())
        return saved

    def _write_held(self) -> None:
        self._writing.result()
        held, self._held, self._held_bytes = self._held, [], 0
        if held:
            self._writing = self._thread.submit(self._write, held)

    def _write(self, held: list[tuple[Indices, pa.RecordBatch]]) -> None:
        offsets, starts = np.concatenate([own for own, _ in held]), self._snapshot.starts
        table = pa.Table.from_batches([batch for _, batch in held])
        if not ascends(offsets):
            order = np.argsort(offsets)
            offsets, table = offsets[order], table.take(order)
        for index, part in groups(starts.searchsorted(offsets, "right") - 1):
            positions = deletions.stored_places(
                self._snapshot, index, offsets[part] - starts[index]
            )
            if self._file and (index != self._index or positions[0] <= self._positions.max()):
                self._close_file()
            if not (file := self._file):
                file, self._positions = new_file(self._snapshot, self._columns), BitMap()
            self._file, self._index = None, index  # If this is cut short, no note names the file.
            for batch in table[part].to_batches():
                file[1].write_batch(self._columns.to_typed(batch))
            self._positions.update(array.array("I", positions.astype(np.uint32).tobytes()))
            self._file = file

    def _close_file(self) -> None:
        file, positions = self._file, self._positions
        self._file, self._positions = None, BitMap()
        if not file:
            return
        file[1].close()
        positions.run_optimize()
        fragment = int(self._snapshot.fragment_ids[self._index])
        origin = sorted(origin_of(self._snapshot, self._index, self._columns.names))
        row = {"file": file[0], "fragment": fragment, "positions": positions.serialize()}
        is_whole = len(positions) == self._snapshot.fragments[self._index].physical_rows
        note = pa.RecordBatch.from_pylist(
            [row | {"origin": json.dumps(origin), "is_whole": is_whole}]
        )
        path = f"{FOLDER}/{self._id}/{file[0]}.note"
        with files_of(self._snapshot).open_writer(path, schema=note.schema) as writer:
            writer.write_batch(note)
        self._saved.append({fragment: len(positions)})
