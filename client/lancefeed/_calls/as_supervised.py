"""`as_supervised`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from lancefeed._arguments import column_names
from lancefeed._calls.select import selected
from lancefeed._position.chained import Columns, Self
from lancefeed_core.columns.form import Names, is_within
from lancefeed_core.messages import unknown
from lancefeed_core.order.located import VALID


def as_supervised(
    self: Self,
    features: Columns,
    labels: Columns | None = None,
    weights: Columns | None = None,
    *,
    yield_fn: Callable[..., Any] | None = None,
    output_signature: Any = None,
) -> Self:
    """Gives `(features, labels)` or `(features, labels, weights)`, and reads only those columns.

    In each part, one name gives an array and a list of names gives a dict.

    Args:
        features: The model's inputs.
        labels: Its targets. Without them, each element is the features alone, as `predict` wants
            it.
        weights: The rows' weights in the loss.
        yield_fn: A function that takes those parts of each finished element, and returns what to
            yield. tf.data traces it.
        output_signature: The spec of what `yield_fn` returns. With it, tf.data runs the function as
            Python instead.

    Example:
        >>> feed = lancefeed.Feed("sample/reviews").batch(2).as_supervised(["id", "lang"], "stars")
        >>> next(iter(feed))
        ({'id': array([0, 1]), 'lang': array([b'en', b'de'], dtype=object)}, array([5, 3]))
    """
    if labels is None and weights is not None:
        raise ValueError("weights need labels")
    parts = [features, *(part for part in (labels, weights) if part is not None)]
    chain = self._chain
    if chain.form.supervised:
        raise ValueError("as_supervised() was already called: call it once")
    if output_signature is not None and yield_fn is None:
        raise ValueError("output_signature describes what yield_fn returns: give yield_fn too")
    if any(isinstance(part, Mapping) for part in parts):
        raise ValueError("as_supervised() takes names: put select({name: expression}) before it")
    supervised: tuple[Names, ...] = tuple(
        part if isinstance(part, str) else tuple(column_names(part)) for part in parts
    )
    if () in supervised:
        raise ValueError("as_supervised() needs at least one column in each of its parts")
    stored, masks = chain.storage_schema.names, chain.form.mask_columns
    names = [name for part in supervised for name in column_names(part)]
    needed = [masks.get(name, name) for name in names if name != VALID or VALID in stored]
    needed = list(dict.fromkeys(_column_holding(name, stored, name in names) for name in needed))
    for name in needed:
        if name not in (*stored, "_rowid", "_rowaddr") and not any(
            is_within(name, column) for column in stored
        ):
            raise ValueError(unknown("column", name, [*stored, *masks]))
    form = replace(
        chain.form, supervised=supervised, yield_fn=yield_fn, output_signature=output_signature
    )
    return self._derive(replace(selected(chain, needed), form=form))


def _column_holding(name: str, stored: list[str], was_named: bool) -> str:
    """Returns the column that must be read for this name.

    A mask may belong to a field inside a list, which cannot be selected alone.
    """
    if was_named or name in stored:
        return name
    return next((column for column in stored if is_within(name, column)), name)
