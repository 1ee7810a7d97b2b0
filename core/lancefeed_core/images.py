"""The settings of `decode_image`, which the client and the worker both check."""

from dataclasses import dataclass
from typing import Any

import numpy as np

DECODE_IMAGE = "lancefeed.decode_image"
MAX_SIDE = 4096


@dataclass
class ImageSettings:
    column: str
    size: tuple[int, int]  # height, width
    crop: str | None
    flip: bool
    on_error: str
    scale: tuple[float, float]
    ratio: tuple[float, float]
    center_fraction: float
    antialias: bool

    def __post_init__(self) -> None:
        size = _pair("size", self.size if np.ndim(self.size) else [self.size] * 2)
        if not all(side.is_integer() and 1 <= side <= MAX_SIDE for side in size):
            raise ValueError(f"size is (height, width), each 1 to {MAX_SIDE}, not {self.size!r}")
        self.size = int(size[0]), int(size[1])
        self.scale, self.ratio = _pair("scale", self.scale), _pair("ratio", self.ratio)
        self.center_fraction = float(self.center_fraction)
        rules = {
            "column is a name": isinstance(self.column, str),
            "crop is 'center', 'random' or None": self.crop in ("center", "random", None),
            "on_error is 'raise' or 'mask'": self.on_error in ("raise", "mask"),
            "flip is True or False": self.flip in (True, False),
            "antialias is True or False": self.antialias in (True, False),
            "scale is (low, high), above 0 and up to 1": 0 < self.scale[0] <= self.scale[1] <= 1,
            "ratio is (low, high), above 0": 0 < self.ratio[0] <= self.ratio[1] < np.inf,
            "center_fraction is above 0 and up to 1": 0 < self.center_fraction <= 1,
        }
        for rule in (rule for rule, holds in rules.items() if not holds):
            raise ValueError(f"{rule}, not {getattr(self, rule.split()[0])!r}")
        self.flip, self.antialias = bool(self.flip), bool(self.antialias)


def _pair(name: str, value: Any) -> tuple[float, float]:
    try:
        first, second = map(float, value)
    except (TypeError, ValueError):
        raise ValueError(f"{name} is a pair of numbers, not {value!r}") from None
    return first, second
