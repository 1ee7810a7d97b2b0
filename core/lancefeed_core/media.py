"""The settings of the decoders, which the client and the worker both check."""

from dataclasses import MISSING, dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from lancefeed_core.columns.schemas import is_number

MAX_SIDE, MAX_SIZES = 4096, 256
SIDES = ("height", "width")  # the columns by which an image takes one of several sizes
MAX_SOUND_SECONDS, MAX_SAMPLE_RATE = 3600, 384_000
MAX_CLIP_BYTES = 256 << 20
SCALE, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)  # of a random crop, by default
STARTS = ("first", "center", "random")


@dataclass
class Settings:
    """A field that has a default is left out of a request while it has that value, so that calls
    keep their fingerprints when a field is added."""

    name: ClassVar[str]
    column: str
    on_error: str

    @property
    def arguments(self) -> dict[str, Any]:
        return {
            field.name: value
            for field in fields(self)
            if (value := getattr(self, field.name)) != field.default or field.default is MISSING
        }

    @property
    def inputs(self) -> list[str]:
        start = getattr(self, "start", STARTS[0])
        return list(dict.fromkeys([self.column, *([] if start in STARTS else [start])]))

    @property
    def added(self) -> list[str]:
        """Returns the columns that it gives beside those that it replaces."""
        return [f"{self.column}_valid"] if self.on_error == "mask" else []

    @property
    def call(self) -> str:
        """Returns the call's name as users write it."""
        return f"{self.name.removeprefix('lancefeed.')}()"

    def _check(self, rules: dict[str, object]) -> None:
        """Raises for the first rule that does not hold.

        Each rule starts with the name of its field.
        """
        rules["column is a name"] = isinstance(self.column, str)
        rules["on_error is 'raise' or 'mask'"] = self.on_error in ("raise", "mask")
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(f"{rule}, not {getattr(self, rule.split()[0])!r}")


@dataclass
class Cropping(Settings):
    crops: ClassVar[tuple[str | None, ...]] = ("center", "random", None)
    size: tuple[int, int]  # height, width
    crop: str | None
    flip: bool
    scale: tuple[float, float]
    ratio: tuple[float, float]
    center_fraction: float

    def __post_init__(self) -> None:
        size = _pair("size", self.size if np.ndim(self.size) else [self.size] * 2)
        if not all(side.is_integer() and 1 <= side <= MAX_SIDE for side in size):
            raise ValueError(f"size is (height, width), each 1 to {MAX_SIDE}, not {self.size!r}")
        self.size = int(size[0]), int(size[1])
        self.scale, self.ratio = _pair("scale", self.scale), _pair("ratio", self.ratio)
        self.center_fraction = float(self.center_fraction)
        rules: dict[str, object] = {
            f"crop is {', '.join(map(repr, self.crops[:-1]))} or None": self.crop in self.crops,
            "flip is True or False": self.flip in (True, False),
            "scale is (low, high), above 0 and up to 1": 0 < self.scale[0] <= self.scale[1] <= 1,
            "ratio is (low, high), above 0": 0 < self.ratio[0] <= self.ratio[1] < np.inf,
            "center_fraction is above 0 and up to 1": 0 < self.center_fraction <= 1,
        }
        self._check(rules)
        self.flip = bool(self.flip)


@dataclass
class ImageSettings(Cropping):
    name = "lancefeed.decode_image"
    crops = ("center", "random", "pad", None)
    antialias: bool
    view: int | None = None
    mode: str = "rgb"
    boxes: str | None = None
    shrink: int | None = None
    sizes: list[tuple[int, int]] | None = None  # in place of `size`, which is then the first
    keeps_size: bool = False  # in place of `size`, each image's own

    def __post_init__(self) -> None:
        if self.keeps_size and (self.crop is not None or self.sizes):
            raise ValueError(f"crop={self.crop!r} needs a size")
        if self.sizes is not None:
            if not 1 <= len(self.sizes) <= MAX_SIZES:
                raise ValueError(f"size is a list of 1 to {MAX_SIZES} pairs")
            self.sizes = list(dict.fromkeys(self.at(size).size for size in self.sizes))
        super().__post_init__()
        rules: dict[str, object] = {
            "antialias is True or False": self.antialias in (True, False),
            "view is an integer": self.view is None or type(self.view) is int,
            "mode is 'rgb', 'gray' or 'labels'": self.mode in ("rgb", "gray", "labels"),
            "boxes is the name of a column": isinstance(self.boxes, str | None),
            f"shrink is 1 to {MAX_SIDE}": self.shrink is None or _is_count(self.shrink, MAX_SIDE),
        }
        self._check(rules)
        self.antialias = bool(self.antialias)

    def at(self, size: tuple[int, int]) -> "ImageSettings":
        return replace(self, size=size, sizes=None)

    @property
    def inputs(self) -> list[str]:
        sides = SIDES if self.sizes else ()
        return list(dict.fromkeys(filter(None, [self.column, self.boxes, *sides])))


@dataclass
class AudioSettings(Settings):
    name = "lancefeed.decode_audio"
    sample_rate: int
    seconds: float | None
    start: str

    def __post_init__(self) -> None:
        is_rate = _is_count(self.sample_rate, MAX_SAMPLE_RATE)
        rules: dict[str, object] = {
            f"sample_rate is 1 to {MAX_SAMPLE_RATE:,}": is_rate,
            f"seconds is above 0 and up to {MAX_SOUND_SECONDS:,}": self.seconds is None
            or _is_positive(self.seconds, MAX_SOUND_SECONDS),
            "start is 'first', 'center', 'random' or a column": isinstance(self.start, str),
        }
        self._check(rules)
        if self.seconds is None and self.start in STARTS[1:]:
            raise ValueError(f"start={self.start!r} needs seconds, the length to cut out")

    @property
    def added(self) -> list[str]:
        return [*([f"{self.column}_length"] if self.seconds else []), *super().added]


@dataclass
class VideoSettings(Cropping):
    name = "lancefeed.decode_video"
    frames: int
    fps: float | None
    start: str

    def __post_init__(self) -> None:
        super().__post_init__()
        most = MAX_CLIP_BYTES // (3 * self.size[0] * self.size[1])
        rules: dict[str, object] = {
            f"frames is 1 to {most:,} at this size": _is_count(self.frames, most),
            "fps is above 0": self.fps is None or _is_positive(self.fps, 1e6),
            "start is 'first', 'center', 'random' or a column": isinstance(self.start, str),
        }
        self._check(rules)


def nearest_sizes(sizes: Any, heights: pa.Array, widths: pa.Array) -> np.ndarray:
    """Returns for each image the index of the size with the nearest shape, and then the nearest
    area.

    One that has no height or width takes the first. Stored states depend on this arithmetic.
    """
    if not (is_number(heights.type) and is_number(widths.type)):
        raise ValueError("with a list of sizes, the columns height and width must be numbers")
    down, across = (each.fill_null(0).to_numpy().astype(np.float64) for each in (heights, widths))
    is_known = (down > 0) & (across > 0)
    down, across = np.where(is_known, down, sizes[0][0]), np.where(is_known, across, sizes[0][1])
    found, best = np.zeros(len(down), np.int64), np.full((2, len(down)), np.inf)
    for index, (height, width) in enumerate(sizes):
        pairs = (down * width, across * height), (down * across, height * width)
        shape, area = (np.maximum(a, b) / np.minimum(a, b) for a, b in pairs)
        is_nearer = (shape < best[0]) | ((shape == best[0]) & (area < best[1]))
        found[is_nearer], best = index, np.where(is_nearer, (shape, area), best)
    return found


def _is_count(value: Any, most: int) -> bool:
    return type(value) is int and 1 <= value <= most


def _is_positive(value: Any, most: float) -> bool:
    return type(value) in (int, float) and 0 < value <= most


def _pair(name: str, value: Any) -> tuple[float, float]:
    try:
        first, second = map(float, value)
    except (TypeError, ValueError):
        raise ValueError(f"{name} is a pair of numbers, not {value!r}") from None
    return first, second
