"""JSON Lines, and JSON that is one array. Arrow parses them, and Python whatever Arrow cannot."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from lancefeed_core.messages import quoted
from lancefeed_core.order.permutation import scramble
from lancefeed_server.writing.importing import streams
from lancefeed_server.writing.importing.declared import as_json
from lancefeed_server.writing.importing.formats.format import (
    MAX_COLUMNS,
    Broken,
    Format,
    Header,
    Place,
    Records,
    Span,
    Survey,
    Trait,
    conflict,
)
from lancefeed_server.writing.importing.formats.json_text import Block, blocks, layout
from lancefeed_server.writing.importing.formats.typed import even_spans
from lancefeed_server.writing.importing.streams import File
from lancefeed_server.writing.importing.types import EXACT

_SIGNED, _UNSIGNED = 1 << 63, 1 << 64
_MAX_DEPTH, _MANY_KEYS = 32, 1000
_NULL, _BOOL, _TEXT, _LIST, _OBJECT = "null", "true or false", "text", "a list", "an object"
_INTEGER, _FLOAT, _NEGATIVE = "an integer", "a number with a fraction", "a negative integer"
_LARGE, _HUGE = "an integer that a float cannot hold", "an integer past 2^63"
_KINDS = {type(None): _NULL, bool: _BOOL, int: _INTEGER, float: _FLOAT, str: _TEXT}
_KINDS |= {list: _LIST, dict: _OBJECT}
_FAMILIES = {_BOOL: 0, _TEXT: 1, _LIST: 2, _OBJECT: 3, _INTEGER: 4, _FLOAT: 4}
_TYPES = {_BOOL: pa.bool_(), _TEXT: pa.string(), _FLOAT: pa.float64(), _HUGE: pa.uint64()}
_TYPES |= {_INTEGER: pa.int64(), _NULL: pa.null()}  # the first that has been seen decides

Path = tuple[str | None, ...]


class JsonLines(Format):
    def spans(self, file: File, most_bytes: int) -> Iterator[Span]:
        if streams.codec_of(file.location) or layout(file.location) != ("utf-8", True):
            return super().spans(file, most_bytes)
        return even_spans(file, file.size, most_bytes)

    def survey(self, span: Span, found: Survey) -> Iterator[Broken]:
        keys = Counter[str | None]()  # None counts the records
        yield from self._survey(span, found, keys)
        if count := keys.pop(None, 0):
            optional = frozenset(str(key) for key in keys if keys[key] < count)
            header = Header(tuple(sorted(map(str, keys))), optional)
            found.setdefault(Trait((), header), Place(span.file.location))

    def _survey(self, span: Span, found: Survey, keys: Counter[str | None]) -> Iterator[Broken]:
        for block in blocks(span, self.on_read):
            if isinstance(block, Broken):
                yield block
                continue
            new = None  # what only the lines themselves can give a place
            with suppress(pa.ArrowException, _Doubt):
                batch = self._inferred(block)
                new = {t for n in batch.schema.names for t in _traits_of(batch[n], (n,))} - set(
                    found
                )
                keys.update(
                    {name: len(batch) - batch[name].null_count for name in batch.schema.names}
                )
                keys[None] += len(batch)
            if new == set():
                continue
            for line, record in self._records(block):
                if isinstance(record, Broken):
                    yield record
                    continue
                if new is None:
                    keys.update({None: 1} | {key: int(v is not None) for key, v in record.items()})
                for trait in (each for each in _traits(record, ()) if each not in found):
                    found[trait] = block.place(line)
                if len(found) > 3 * MAX_COLUMNS:
                    raise ValueError(
                        f"by {block.place(line)} there are thousands of fields. If an object's "
                        "keys are data, leave it out with --columns, or "
                        "keep it with --type COLUMN=json"
                    )
                if new and new <= found.keys():
                    break

    def schema(self, found: Survey, existing: pa.Schema | None) -> pa.Schema:
        seen: dict[Path, dict[Any, Place]] = defaultdict(dict)
        children: dict[Path, dict[Path, None]] = defaultdict(dict)
        for (path, kind), place in found.items():
            if path:
                seen[path][kind], children[path[:-1]][path] = place, None

        def fields(path: Path) -> list[tuple[Any, pa.DataType]]:
            """Lists the fields of an object.

            Lance cannot store an object that never has a field, so that is left out.
            """
            return [
                (each[-1], kind) for each in children[path] if (kind := type_of(each)) is not None
            ]

        def type_of(path: Path) -> pa.DataType | None:
            kinds = seen[path]
            first, *others = [kind for kind in kinds if kind in _FAMILIES] or [_NULL]
            clashes = [(first, each) for each in others if _FAMILIES[each] != _FAMILIES[first]]
            for pair in [*clashes, (_FLOAT, _LARGE), (_NEGATIVE, _HUGE)]:
                if kinds.keys() >= set(pair):
                    error = conflict(path, *((kind, kinds[kind]) for kind in kinds if kind in pair))
                    raise ValueError(
                        f"{error}. To keep both, pass --type {quoted(f'{path[0]}=json')}"
                    )
            if first == _LIST:
                items = fields(path) if children[path] else [(None, pa.null())]
                return pa.list_(items[0][1]) if items else None
            if first == _OBJECT:
                return pa.struct(own) if (own := fields(path)) else None
            return next(_TYPES[kind] for kind in _TYPES if kind in kinds)

        return pa.schema(fields(()))

    def read(self, spans: Sequence[Span], schema: pa.Schema) -> Iterator[Records | Broken]:
        for block in (block for span in spans for block in blocks(span, self.on_read)):
            if isinstance(block, Broken):
                yield block
                continue
            try:
                if self.options.types:
                    raise _Doubt
                if self.skips:  # given a schema, Arrow overlooks faults in the other fields
                    inferred = self._inferred(block)
                    for name in inferred.schema.names:
                        list(_traits_of(inferred[name], (name,)))
                batch, lines = _parsed(block, schema)
            except (pa.ArrowException, _Doubt):
                records = list(self._records(block))
                yield from (record for _, record in records if isinstance(record, Broken))
                good = [pair for pair in records if not isinstance(pair[1], Broken)]
                batch = pa.RecordBatch.from_pylist([record for _, record in good], schema)
                lines = [line for line, _ in good]
            yield Records(batch, lambda row, b=block, at=lines: b.place(at[row]), block.location)  # type: ignore[misc]

    def _inferred(self, block: Block) -> pa.RecordBatch:
        if self.options.types or _has_many_keys(block.data):
            raise _Doubt
        batch = _parsed(block, None)[0]
        return batch.select(list(filter(self.wants, batch.schema.names)))

    def _records(self, block: Block) -> Iterator[tuple[int, dict | Broken]]:
        for line, data in enumerate(block.data.splitlines()):
            try:
                if not (text := data.decode().removeprefix("\ufeff").strip()):
                    continue
                record = json.loads(text, object_pairs_hook=_without_repeats)
                if not isinstance(record, dict):
                    raise ValueError(f"a record must be an object, not {_KINDS[type(record)]}")
                record = {key: value for key, value in record.items() if self.wants(key)}
                for name in (n for n in self.options.types if record.get(n) is not None):
                    if self.options.types[name].is_json or not isinstance(record[name], str):
                        record[name] = as_json(record[name])
                list(_traits(record, ()))
                yield line, record
            except json.JSONDecodeError as error:
                where = f"character {error.pos + 1}, {quoted(text[error.pos :][:20])}"
                yield line, Broken(block.place(line), f"it is not JSON at {where}: {error.msg}")
            except UnicodeError:
                yield line, Broken(block.place(line), "its text is not valid UTF-8")
            except (ValueError, RecursionError) as error:
                yield line, Broken(block.place(line), str(error))


class _Doubt(Exception):
    """Arrow may have read the block otherwise than it was meant."""


def _parsed(block: Block, schema: pa.Schema | None) -> tuple[pa.RecordBatch, Sequence[int]]:
    """Returns the records, and the line of each."""
    data = block.data
    characters = np.frombuffer(data, np.uint8)
    starts = np.append(0, np.flatnonzero(characters[:-1] == ord("\n")) + 1)
    lines: Sequence[int] = range(len(starts))
    if not data or (characters[starts] != ord("{")).any():
        stripped = [line.strip() for line in data.splitlines()]
        lines = [number for number, line in enumerate(stripped) if line]
        if not lines or not all(stripped[line].startswith(b"{") for line in lines):
            raise _Doubt
        data = b"\n".join(stripped)
    options = pa.json.ParseOptions(schema, False, "infer" if schema is None else "ignore")
    table = pa.json.read_json(
        pa.BufferReader(data), pa.json.ReadOptions(False, len(data) + 1), options
    )
    table.validate(full=True)
    if len(table) != len(lines) or not table.num_columns:
        raise _Doubt
    return table.combine_chunks().to_batches()[0], lines


def _traits_of(array: pa.Array, path: Path) -> Iterator[Trait]:
    kind = array.type
    if len(path) > _MAX_DEPTH:
        raise _Doubt
    if pa.types.is_list(kind):
        yield Trait(path, _LIST)
        yield from _traits_of(array.flatten(), (*path, None))
    elif pa.types.is_struct(kind):
        yield Trait(path, _OBJECT)
        for field, child in zip(kind, array.flatten(), strict=True):
            yield from _traits_of(child, (*path, field.name))
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
        for value in pc.min_max(array).as_py().values():
            if isinstance(value, float) and abs(value) >= EXACT:
                raise _Doubt  # it may have been an integer
            yield from _traits(value, path)
    elif len(array):  # Arrow takes text that looks like a date for a timestamp
        yield Trait(path, {pa.null(): _NULL, pa.bool_(): _BOOL}.get(kind, _TEXT))


def _traits(value: Any, path: Path) -> Iterator[Trait]:
    yield Trait(path, _KINDS[type(value)])
    if len(path) > _MAX_DEPTH:
        raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _traits(each, (*path, key))
    elif isinstance(value, list):
        for each in _standing_for(value):
            yield from _traits(each, (*path, None))
    elif isinstance(value, str):
        value.encode()  # which refuses half of a surrogate pair
    elif isinstance(value, int):
        if not -_SIGNED <= value < _UNSIGNED:
            raise ValueError(f"the integer in {quoted(str(path[0]))} does not fit 64 bits")
        holds = {_NEGATIVE: value < 0, _LARGE: abs(value) > EXACT, _HUGE: value >= _SIGNED}
        yield from (Trait(path, kind) for kind in holds if holds[kind])


def _standing_for(items: list) -> list:
    """Items with the traits of all of these. A long list is nearly always of one kind."""
    kinds = set(map(type, items))
    if kinds == {str}:
        return ["".join(items)]
    if kinds <= {int, float, bool, type(None)}:
        integers = [each for each in items if type(each) is int]
        ends = [min(integers), max(integers)] if integers else []
        return [*ends, *(kind() for kind in kinds - {int})]
    return items


def _has_many_keys(data: bytes) -> bool:
    """Tells whether the records have very many different keys.

    Arrow gives every row a value for every key. Here keys are told apart by their ends.
    """
    characters = np.frombuffer(data + bytes(8), np.uint8)
    quotes = np.flatnonzero(characters == ord('"'))
    closing = np.flatnonzero(np.isin(characters[quotes[1:] + 1], list(b": ")))
    starts, ends = quotes[closing], quotes[closing + 1]
    if len(ends) <= _MANY_KEYS:
        return False
    words = np.ndarray(len(data), "<u8", characters, strides=1)
    unused = (8 * np.maximum(0, 8 - (ends - starts))).astype(np.uint64)
    first, last = words[starts] << unused, words[np.maximum(starts, ends - 8)] << unused
    is_key = characters[ends + 1 + (characters[ends + 1] == ord(" "))] == ord(":")
    return len(pc.unique(pa.array((scramble(first, 0) ^ last)[is_key]))) > _MANY_KEYS


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {quoted(max(record, key=keys.count))} stands in it twice")
    return record
