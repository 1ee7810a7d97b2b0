"""The clauses that work on rows once they are read: transforms, and the selects after them."""

import os
import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed_core.columns.made import check_values, holds_made
from lancefeed_core.columns.schemas import is_list, nested_fields, read_storage_schema, rebuilt
from lancefeed_core.messages import quoted, unknown
from lancefeed_core.order.permutation import derive_key, scramble
from lancefeed_core.query.constant import Constant
from lancefeed_core.query.select import Select
from lancefeed_server.functions.errors import CallError, Crash, RowError, is_outage
from lancefeed_server.functions.registry import Registered
from lancefeed_server.functions.results import as_batch

_NO_FIELD = re.compile(r'Field ".*" does not exist')  # as pyarrow says it
_SHOWN_FRAMES = 4  # besides the function's own, since a status has little room
_STEADY_KEY = derive_key("steady")  # for seeds that are the same in every epoch
# What a function runs inside. A process that is supervised shows there what it is doing.
watcher: ContextVar[Callable[["Call"], AbstractContextManager]] = ContextVar(
    "watcher", default=nullcontext
)


@dataclass(frozen=True)
class Call:
    """A function with its arguments. Its `repr` is a part of cache keys."""

    registered: Registered
    arguments: dict[str, Any]

    @property
    def inputs(self) -> list[str] | None:
        """Returns the columns that it is given, or None for all."""
        declared = self.registered.inputs
        return None if declared is None else list(declared)

    @property
    def label(self) -> str:
        return f"transform {quoted(self.registered.name)}"

    def run(self, batch: pa.RecordBatch, seeds: np.ndarray) -> Any:
        return self.registered.function(batch, seeds, **self.arguments)

    def tried(self, batch: pa.RecordBatch, seeds: np.ndarray, places: np.ndarray) -> pa.RecordBatch:
        """Calls it for a trial, which wants only the types and the time."""
        result = self(batch, seeds, places)
        if not (name := self.valid_column):
            return result
        if name in (*batch.schema.names, *result.schema.names):
            raise CallError(f"{self.label} adds {quoted(name)}: rename that column with select()")
        return result.append_column(name, pa.repeat(True, len(result)))

    @property
    def valid_column(self) -> str | None:
        """Returns what is added to its results, if it is we who mask its errors."""
        return f"{self.registered.name}_valid" if self.registered.masks_errors else None

    def failure(self, error: BaseException) -> Exception:
        reason = f"{type(error).__name__}: {quoted(str(error))}"
        if isinstance(error, KeyError) and self.inputs is not None and _NO_FIELD.search(str(error)):
            reason += f". It is given only its inputs, {self.inputs}"
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
        if frames:
            reason += f", at {os.path.basename(frames[0].filename)}, line {frames[0].lineno}"
        if self.registered.masks_errors and is_outage(error):
            return ConnectionError(f"{self.label} failed: {reason}")  # so that it is tried again
        kind = CallError if isinstance(error, Exception) else Crash
        failure = kind(f"{self.label} failed: {reason}")
        shown = traceback.format_list(frames[:1] + frames[1:][-_SHOWN_FRAMES:])
        failure.label, failure.trace = self.label, "".join(shown).rstrip()
        return failure

    def __call__(self, batch: pa.RecordBatch, seeds: np.ndarray, places: np.ndarray) -> Any:
        """Calls the function, and returns what it returns."""
        for name in self.inputs or ():
            if name not in batch.schema.names:
                raise CallError(
                    f"{self.label} failed: {unknown('column', name, batch.schema.names)}"
                )
        batch = batch if self.inputs is None else batch.select(self.inputs)
        for field in filter(holds_made, batch.schema):
            try:
                check_values(field, batch[field.name])
            except ValueError as error:
                raise CallError(f"{self.label}: {error}") from None
        if self.registered.cache:
            seeds = scramble(places.astype(np.uint64), _STEADY_KEY)
        try:
            with watcher.get()(self):
                result = self.run(batch, seeds.copy())
        except RowError as error:
            raise CallError(f"{self.label}, {error}").at([places[error.index]]) from None
        except BaseException as error:
            if (failure := self.failure(error)) is error:
                raise
            raise failure from error
        if isinstance(result, Mapping):
            try:
                result = as_batch(result)
            except (ValueError, TypeError, pa.ArrowException) as error:
                raise CallError(f"{self.label} gave no columns: {error}") from None
        if isinstance(result, pa.Table):
            result = pa.RecordBatch.from_arrays(
                [c.combine_chunks() for c in result], schema=result.schema
            )
        if not isinstance(result, pa.RecordBatch):
            raise CallError(
                f"{self.label} gave a {type(result).__name__}, not a dict or a pyarrow.RecordBatch"
            )
        if len(result) != len(batch):
            raise CallError(f"{self.label} gave {len(result)} rows for {len(batch)}")
        if len(set(result.schema.names)) < result.num_columns:
            raise CallError(f"{self.label} gave two columns of one name: {result.schema.names}")
        return result

    def merged(self, batch: pa.RecordBatch, result: pa.RecordBatch) -> pa.RecordBatch:
        """Returns the whole row after the call."""
        if self.inputs is None:
            return result
        parts = {
            field.name: (field, column)
            for each in (batch, result)
            for field, column in zip(each.schema, each.columns, strict=True)
        }
        fields, columns = zip(*parts.values(), strict=True)
        return pa.RecordBatch.from_arrays(
            [*columns], schema=pa.schema(fields, batch.schema.metadata)
        )

    def conformed(self, result: pa.RecordBatch, planned: pa.Schema) -> pa.RecordBatch:
        """Checks a result against the planned schema.

        Arrow infers no type from nulls or empty lists, so those take the planned one.
        """
        schema = result.schema
        if schema.names == planned.names:
            pairs = list(zip(schema, planned, strict=True))
            if all(field.type == wanted.type for field, wanted in pairs):
                return result
            if all(field.type == wanted.type or is_untyped(field) for field, wanted in pairs):
                try:
                    return result.cast(planned)
                except pa.ArrowException:
                    pass
        was, now = (", ".join(f"{f.name}: {f.type}" for f in each) for each in (planned, schema))
        raise CallError(f"{self.label} changed its schema from ({was:.600}) to ({now:.600})")


@dataclass(frozen=True)
class Pick:
    """A select of columns that storage does not have."""

    sources: dict[str, str]  # for each name

    @classmethod
    def of(cls, clause: Select) -> "Pick":
        sources = {name: name if sql is None else sql for name, sql in clause.columns}
        if not sources or len(sources) < len(clause.columns):
            raise ValueError("select at least one column, and each only once")
        return cls(sources)

    def source_of(self, name: str) -> str:
        """Returns what SQL means by a name after this.

        SQL ignores case, and sees what is not selected.
        """
        alike = (source for own, source in self.sources.items() if own.lower() == name.lower())
        return self.sources.get(name) or next(alike, name)

    def check(self, names: Sequence[str]) -> None:
        for source in self.sources.values():
            if source in names:
                continue
            is_name = source.isidentifier()
            raise CallError(
                f"{unknown('column', source, names) if is_name else f'{quoted(source)} is SQL'}. "
                "After join(), with_history(), transform(), a decoder or pack(), select() can only "
                "pick and rename columns. SQL and nested fields go in a select() before those "
                "calls. To compute on their results, use a transform() or your training code"
            )

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        self.check(batch.schema.names)
        fields = [batch.field(source).with_name(name) for name, source in self.sources.items()]
        return pa.RecordBatch.from_arrays(
            list(map(batch.column, self.sources.values())), schema=pa.schema(fields)
        )


@dataclass(frozen=True)
class Add:
    """A column that has one value."""

    name: str
    value: pa.Scalar

    @classmethod
    def of(cls, clause: Constant) -> "Add":
        if not clause.empty_list:
            return cls(clause.name, pa.scalar(clause.value, pa.int32()))
        kinds = read_storage_schema(clause.empty_list).types
        if len(kinds) != 1 or not is_list(kinds[0]):
            raise ValueError("a constant's empty list has the schema of one list")
        return cls(clause.name, pa.scalar([], rebuilt(kinds[0])))

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if self.name in batch.schema.names:
            raise ValueError(f"there is a column {quoted(self.name)} already")
        return batch.append_column(self.name, pa.repeat(self.value, len(batch)))


Work = Call | Pick | Add


def is_untyped(field: pa.Field) -> bool:
    return any(pa.types.is_null(each.type) for each in nested_fields(field))
