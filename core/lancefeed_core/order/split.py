"""A host's part of every step."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Split:
    """`width` consecutive parts out of `count`, starting at `index`."""

    count: int = 1
    index: int = 0
    width: int = 1

    def check(self, batch_rows: int) -> None:
        count, index = self.count, self.index
        if count < 1 or self.width < 1 or not 0 <= index <= count - self.width:
            raise ValueError(f"a split needs 0 <= index < count, not index {index} of {count}")
        if batch_rows % count:
            raise ValueError(
                f"a batch of {batch_rows} rows does not split into {count} equal parts: "
                f"use a global batch size that is a multiple of {count}"
            )
