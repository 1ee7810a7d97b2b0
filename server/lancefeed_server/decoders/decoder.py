"""What a decoder is: a function of ours, whose arguments are its settings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from lancefeed_core.media import Settings
from lancefeed_core.messages import quoted
from lancefeed_server.functions.calls import Call
from lancefeed_server.functions.errors import CallError
from lancefeed_server.functions.registry import Registered
from lancefeed_server.storage.blobs import Blobs


class BuiltIn(Registered):
    def __reduce__(self) -> tuple[Any, ...]:
        return built_in, (self.function, self.cache)


def built_in(function: Callable[..., Any], cache: bool = False) -> BuiltIn:
    return BuiltIn(f"lancefeed.{function.__name__}", "1", function, cache=cache)


@dataclass(frozen=True)
class Decoder(Call):
    settings_type: ClassVar[type[Settings]]
    opens_blobs: ClassVar[bool] = False  # so that it reads only the ranges that it needs
    blobs: Blobs | None = None

    @cached_property
    def settings(self) -> Any:
        try:
            return self.settings_type(**self.arguments)
        except TypeError as error:
            name = self.settings_type.name
            raise ValueError(f"{name} cannot take these arguments: {error}") from None

    @property
    def inputs(self) -> list[str]:
        return self.settings.inputs

    @property
    def label(self) -> str:
        return self.settings.call

    def halves(self) -> "tuple[Decoder, Decoder] | None":
        """Splits it into a decoder that is the same in every epoch, and so can be kept, and the
        rest."""
        return None

    def run(self, batch: pa.RecordBatch, seeds: np.ndarray) -> pa.RecordBatch:
        blobs = [self.blobs] if self.blobs else []
        return self.registered.function(batch, seeds, self.settings, *blobs)

    def tried(self, batch: pa.RecordBatch, seeds: np.ndarray, places: np.ndarray) -> pa.RecordBatch:
        """Decodes a sample, to find the schema.

        The schema is the same even if every file is bad.
        """
        for name in self.settings.added:
            if name in batch.schema.names:
                raise CallError(
                    f"{self.label} adds {quoted(name)}: rename that column with select()"
                )
        names = self(batch[:0], seeds[:0], places[:0]).schema.names
        lenient = replace(self, arguments=self.arguments | {"on_error": "mask"})
        return lenient(batch, seeds, places).select(names)

    def failure(self, error: BaseException) -> Exception:
        if isinstance(error, ConnectionError):  # of storage, so it is retried
            return error
        if isinstance(error, Exception):
            return CallError(f"{self.label} failed: {error}")
        return super().failure(error)
