"""`take`, `skip` and `shard`."""

from dataclasses import dataclass

from lancefeed_core.arrays import Indices
from lancefeed_core.order.located import Located
from lancefeed_core.order.stage import MAX_POSITION, Level, Stage, check_position, strided


@dataclass(frozen=True)
class Slice(Stage):
    start: int = 0
    stride: int = 1
    count: int | None = None

    def then(self, outer: "Slice") -> "Slice":
        """Returns the one slice that equals this one followed by `outer`."""
        count = outer.count if self.count is None else outer.length(self.count)
        return Slice(self.start + outer.start * self.stride, self.stride * outer.stride, count)

    def length(self, inner: int | None) -> int | None:
        if inner is None:
            return self.count
        available = len(range(self.start, inner, self.stride))
        return available if self.count is None else min(available, self.count)

    def check(self, at: Level) -> None:
        if self.stride < 1:
            raise ValueError("a slice needs a stride of at least 1")
        check_position(max(self.start, self.stride))

    def locate(self, at: Level, positions: Indices, epoch: int) -> Located:
        return at.inner.locate(strided(self.start, self.stride, positions), epoch)

    def window_span(self, at: Level, position: int, merged: int) -> tuple[int, int]:
        return at.strided_window_span(self.start, self.stride, position, merged)

    def rows_before(self, at: Level, position: int, source: int | None) -> int:
        inner = min(self.start + position * self.stride, at.inner.length or MAX_POSITION)
        return at.inner.rows_before(inner, source)

    def split_sizes(self, at: Level, positions: Indices) -> Indices:
        return at.batches.split_sizes(strided(self.start, self.stride, positions))

    def describe(self) -> str:
        parts = {
            f"skip {self.start}": self.start > 0,
            f"shard 1 in {self.stride}": self.stride > 1,
            f"take {self.count}": self.count is not None,
        }
        return ", ".join(text for text, applies in parts.items() if applies)
