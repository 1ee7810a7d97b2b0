"""The clauses that work on rows once they are read: transforms, and the selects after them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed_core.columns.schemas import nested_fields
from lancefeed_core.images import DECODE_IMAGE
from lancefeed_core.messages import quoted, unknown
from lancefeed_server.transforms import registry
from lancefeed_wire.v1 import lancefeed_pb2 as pb


class CallError(ValueError):
    """A function has failed on the rows that it was given."""


@dataclass(frozen=True)
class Call:
    registered: registry.Registered
    arguments: dict[str, Any]

    @classmethod
    def of(cls, clause: pb.Transform) -> "Call":
        registered = registry.find(clause.name)
        if clause.version not in ("", registered.version):
            raise ValueError(
                f"transform {quoted(clause.name)} has version {quoted(registered.version)} on this "
                f"worker and {quoted(clause.version)} on another: install the same one on all"
            )
        try:
            return cls(registered, {**json.loads(clause.arguments or "{}")})
        except (TypeError, ValueError, RecursionError):
            raise ValueError("a transform's arguments are a JSON object") from None

    @property
    def label(self) -> str:
        name = self.registered.name
        return "decode_image()" if name == DECODE_IMAGE else f"transform {quoted(name)}"

    def __call__(self, batch: pa.RecordBatch, seeds: np.ndarray, places: np.ndarray) -> Any:
        try:
            result = self.registered.function(batch, seeds.copy(), **self.arguments)
        except registry.RowError as error:
            raise CallError(f"{self.label}, row {places[error.index]}, {error}") from None
        except (Exception, SystemExit) as error:
            is_ours = self.registered.name == DECODE_IMAGE
            reason = str(error) if is_ours else f"{type(error).__name__}: {quoted(str(error))}"
            if isinstance(error, KeyError):
                reason += ". If only some rows need that column, register it with reads=[...]"
            raise CallError(f"{self.label} failed: {reason}") from error
        if isinstance(result, pa.Table):
            result = pa.RecordBatch.from_arrays(
                [c.combine_chunks() for c in result], schema=result.schema
            )
        if not isinstance(result, pa.RecordBatch):
            raise CallError(
                f"{self.label} gave a {type(result).__name__}, not a pyarrow.RecordBatch"
            )
        if len(result) != len(batch):
            raise CallError(f"{self.label} gave {len(result)} rows for {len(batch)}")
        if len(set(result.schema.names)) < result.num_columns:
            raise CallError(f"{self.label} gave two columns of one name: {result.schema.names}")
        return result

    def conformed(self, result: pa.RecordBatch, planned: pa.Schema) -> pa.RecordBatch:
        """Arrow infers no type from nulls or empty lists, so those take the planned one."""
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
    def of(cls, clause: pb.Select) -> "Pick":
        sources = {
            c.name: c.expression if c.HasField("expression") else c.name for c in clause.columns
        }
        if not sources or len(sources) < len(clause.columns):
            raise ValueError("select at least one column, and each only once")
        return cls(sources)

    def check(self, names: Sequence[str]) -> None:
        for source in self.sources.values():
            if source not in names:
                raise ValueError(
                    f"{unknown('column', source, names)} (SQL and nested fields go in a select() "
                    "before transform(), decode_image() or pack())"
                )

    def __call__(self, batch: pa.RecordBatch, *_: np.ndarray) -> pa.RecordBatch:
        self.check(batch.schema.names)
        fields = [batch.field(source).with_name(name) for name, source in self.sources.items()]
        return pa.RecordBatch.from_arrays(
            list(map(batch.column, self.sources.values())), schema=pa.schema(fields)
        )


def is_untyped(field: pa.Field) -> bool:
    return any(pa.types.is_null(each.type) for each in nested_fields(field))
