"""`--files`: a column with the bytes of the files that rows name."""

import os
import posixpath
import string
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lancefeed_core.columns.schemas import is_list
from lancefeed_core.messages import quoted, unknown
from lancefeed_server.storage import file_names, files
from lancefeed_server.writing.importing.formats.format import MAX_FILE_BYTES, too_large

_REQUESTS_AT_ONCE = 16


@dataclass(frozen=True)
class NamedFiles:
    column: str
    folder: str  # the pattern's fixed part, which no row can lead out of
    pieces: tuple[tuple[str, str | None, str], ...]  # the rest: text, then a column and its format

    @classmethod
    def parse(cls, text: str) -> "NamedFiles":
        column, _, pattern = text.partition("=")
        folder = posixpath.dirname(fixed := pattern.partition("{")[0])
        try:
            parsed = string.Formatter().parse(pattern[fixed.rfind("/") + 1 :])
            pieces = tuple((before, name, format or "") for before, name, format, _ in parsed)
        except ValueError:
            pieces = ()
        if not (column and any(name for _, name, _ in pieces)):
            raise ValueError(f"--files is like audio=clips/{{path}}, and not {quoted(text)}")
        return cls(column, os.path.abspath(folder) if files.is_local(folder) else folder, pieces)

    @property
    def inputs(self) -> list[str]:
        return [name for _, name, _ in self.pieces if name]

    @property
    def holds_videos(self) -> bool:
        return self.column == "video" or file_names.format_of(f"a{self.pieces[-1][0]}") == "video"

    def added_to(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Adds the column of files to a batch. It takes the place of a column of the same name."""
        for name in self.inputs:
            if name not in batch.schema.names:
                raise ValueError(f"--files: {unknown('column', name, batch.schema.names)}")
        lists = {name for name in self.inputs if is_list(batch[name].type)}
        if len(lists) > 1:
            raise ValueError(f"--files: only one of the columns {sorted(lists)} may be a list")
        listed = next(iter(lists), None)

        def value(row: dict[str, Any]) -> Any:
            if listed is None or row[listed] is None:
                return self._read(row)
            return [self._read(row | {listed: each}) for each in row[listed]]

        rows = batch.select(list(dict.fromkeys(self.inputs))).to_pylist()
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            values = list((map if files.is_local(self.folder) else threads.map)(value, rows))
        column = pa.array(values, pa.list_(pa.large_binary()) if listed else pa.large_binary())
        if self.column in batch.schema.names:
            return batch.set_column(batch.schema.get_field_index(self.column), self.column, column)
        return batch.append_column(self.column, column)

    def _read(self, row: dict[str, Any]) -> bytes | None:
        if any(row[name] is None for name in self.inputs):
            return None
        texts = (
            text + (format(row[name], spec) if name else "") for text, name, spec in self.pieces
        )
        path = posixpath.normpath("".join(texts).replace("\\", "/"))
        if path.startswith("/") or path.split("/")[0] == "..":
            raise ValueError(f"--files: {quoted(path)} leads out of {quoted(self.folder)}")
        location = f"{self.folder}/{path}"
        if not ((info := files.info_of(location)) and info.is_file):
            raise ValueError(f"--files: there is no file {quoted(location)}")
        if info.size > MAX_FILE_BYTES:
            raise ValueError(f"--files: {quoted(location)}: {too_large(MAX_FILE_BYTES)}")
        return files.read_bytes(location)
