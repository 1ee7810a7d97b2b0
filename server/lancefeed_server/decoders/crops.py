"""Where a crop lies. Stored states depend on these draws."""

import math
from typing import NamedTuple

import numpy as np

from lancefeed_core.media import Cropping
from lancefeed_core.order.permutation import derive_key, scramble, uniform_draws

_CROP_TRIES = 10
_DRAWS = 2 * _CROP_TRIES + 3

Box = tuple[float, float, float, float]  # left, top, right, bottom


class Crop(NamedTuple):
    """A row's, for a picture of any size."""

    settings: Cropping
    draws: list[float]

    @property
    def is_flipped(self) -> bool:
        return self.settings.flip and self.draws[-1] < 0.5

    def box(self, width: int, height: int) -> Box:
        return _box(width, height, self.settings, self.draws)


def crops_of(settings: Cropping, seeds: np.ndarray, view: int | None = None) -> list[Crop]:
    seeds = scramble(seeds, derive_key("view", view)) if view else seeds
    return [Crop(settings, draws) for draws in uniform_draws(seeds, _DRAWS).tolist()]


def _box(width: int, height: int, settings: Cropping, draws: list[float]) -> Box:
    if settings.crop in (None, "pad"):
        return 0, 0, width, height
    if settings.crop == "center":
        return _centred(
            width, height, settings.size[1] / settings.size[0], settings.center_fraction
        )
    (small, large), (narrow, wide) = settings.scale, settings.ratio
    for attempt in range(_CROP_TRIES):
        area = width * height * (small + (large - small) * draws[2 * attempt])
        ratio = narrow * (wide / narrow) ** draws[2 * attempt + 1]
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < across <= width and 0 < down <= height:
            left, top = int(draws[-3] * (width - across + 1)), int(draws[-2] * (height - down + 1))
            return left, top, left + across, top + down
    return _centred(width, height, min(wide, max(narrow, width / height)), 1)


def _centred(width: int, height: int, ratio: float, fraction: float) -> Box:
    across, down = min(width, height * ratio) * fraction, min(height, width / ratio) * fraction
    return (width - across) / 2, (height - down) / 2, (width + across) / 2, (height + down) / 2
