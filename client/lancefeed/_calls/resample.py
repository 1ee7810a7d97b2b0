"""`resample`."""

import json
from collections.abc import Mapping
from typing import Any

from lancefeed._arguments import column_names, integer, unwrapped
from lancefeed._calls.sql import with_fills
from lancefeed._position.chained import Self
from lancefeed._position.passes import Passes
from lancefeed_core.order.resample import Resample
from lancefeed_core.query.weigh import Weigh


def resample(
    self: Self,
    weights: str | Mapping[Any, float] | None = None,
    *,
    by: str | None = None,
    seed: int = 0,
) -> Self:
    """Draws rows by weight, anew in each epoch.

    A row of weight 2.5 comes two or three times in an epoch, and a row of weight 0.1 comes in one
    epoch of ten. Call it after the filters, and before `shuffle`.

    Args:
        weights: SQL that gives each row's weight. With `by`, it is `{value: weight}`, and other
            values weigh 1.
        by: A column. Without `weights`, each of its values gets an equal share, and the epoch keeps
            its length.
        seed: Must be the same on every host.

    Example:
        >>> feed = lancefeed.Feed("sample/reviews")
        >>> feed.value_counts("lang")
        {'en': 4, 'de': 2}
        >>> feed.resample({"de": 3}, by="lang").value_counts("lang")
        {'de': 6, 'en': 4}
    """
    chain, by = self._chain, None if by is None else column_names([by])[0]
    if chain.mixture:
        raise ValueError("put resample() on the sources, before mix()")
    if chain.stages:
        raise ValueError("call resample() once, after the filters and before shuffle() and batch()")
    if isinstance(weights, Mapping):
        pairs = sorted((_text(value), _weight(weight)) for value, weight in weights.items())
        values, numbers = zip(*pairs or [("null", 1.0)], strict=True)
        clause = Weigh(None, by, values, numbers)
    elif isinstance(weights, str | None):
        clause = Weigh(weights and with_fills(chain, weights), by)
    else:
        raise ValueError(f"weights are SQL, or a dict from the values of `by`, not {weights!r:.80}")
    chain = chain.with_clause(clause).then(Resample(integer("seed", seed)))
    plan = chain.tables[0].plan
    if plan.rows and not plan.drawn_rows:
        raise ValueError("these weights add up to less than one row, so an epoch would be empty")
    return self._derive(chain, passes=Passes())


def _text(value: Any) -> str:
    value = unwrapped(value)
    return json.dumps(value.decode() if isinstance(value, bytes) else value, default=str)


def _weight(value: Any) -> float:
    if not isinstance(value := unwrapped(value), int | float):
        raise ValueError(f"a weight is a number, not {value!r}")
    return float(value)
