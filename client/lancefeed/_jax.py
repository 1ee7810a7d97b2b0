"""A Feed as JAX arrays."""

import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from lancefeed._feed import Feed
from lancefeed._iterator import FeedIterator
from lancefeed_core.messages import quoted

_PREFETCHED_STEPS = 2


class JaxFeed:
    """Iterating it gives a Feed's elements on devices. Its iterators have `state()`."""

    def __init__(self, feed: Feed, sharding: Any) -> None:
        self._feed, self._sharding = feed, sharding
        _check_columns(feed)
        if not all(each.is_fully_addressable for each in jax.tree.leaves(sharding)):
            _check_equal_shapes(feed)

    def __len__(self) -> int:
        return len(self._feed)

    def __iter__(self) -> "JaxIterator":
        return JaxIterator(iter(self._feed), self._on_devices)

    def _on_devices(self, element: Any) -> Any:
        element = jax.tree_util.tree_map_with_path(_narrowed, element)
        if self._sharding is None:
            return jax.device_put(element)
        return jax.tree.map(
            lambda sharding, part: jax.tree.map(partial(self._laid_out, sharding), part),
            self._sharding,
            element,
        )

    def _laid_out(self, sharding: jax.sharding.Sharding, array: np.ndarray) -> jax.Array:
        split = self._feed._chain.split
        if sharding.is_fully_addressable:
            return jax.device_put(array, sharding)
        if split is None:
            return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
        rows, first = len(array) * split.count, len(array) * split.index

        def part(index: tuple[slice, ...]) -> np.ndarray:
            start, stop, _ = index[0].indices(rows)
            if not first <= start <= stop <= first + len(array):
                raise ValueError(
                    f"the sharding gives this process rows {start} to {stop} of each batch, but "
                    f"split({split.count}, {split.index}) reads rows {first} to "
                    f"{first + len(array)}: make the split follow the mesh's data axis"
                )
            return array[(slice(start - first, stop - first), *index[1:])]

        return jax.make_array_from_callback((rows, *array.shape[1:]), sharding, part)


class JaxIterator(Iterator[Any]):
    """A thread keeps a few steps on the devices. It stops at an error, and the next call takes
    over from there, so that an outage counts only while a step is needed."""

    def __init__(self, arrays: FeedIterator, on_devices: Callable[[Any], Any]) -> None:
        self._arrays, self._on_devices = arrays, on_devices
        self._step = 0
        self._ahead = _Ahead()
        weakref.finalize(self, self._ahead.close)

    def state(self) -> dict[str, Any]:
        """The position after the elements given so far, whatever has been prefetched."""
        return self._arrays.state_at(self._step)

    def __next__(self) -> Any:
        ahead, number = self._ahead, self._ahead.taken
        was_early = number in ahead.ready
        element, error, step = ahead.wait(self._arrays, self._on_devices)
        self._step, ahead.taken = step, number + 1  # last, so that Ctrl-C loses nothing
        if error is None:
            return element
        if was_early and isinstance(error, ConnectionError):
            return next(self)
        raise error


class _Ahead:
    def __init__(self) -> None:
        self.ready: dict[int, tuple[Any, Exception | None, int]] = {}  # by their turn
        self.taken = 0
        self._made = self._wanted = 0
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._is_closed = False

    def wait(self, *work: Any) -> tuple[Any, Exception | None, int]:
        with self._changed:
            self.ready.pop(self.taken - 1, None)
            self._wanted = self.taken + 1 + _PREFETCHED_STEPS
            self._changed.notify_all()
            if self.taken not in self.ready and not (self._thread and self._thread.ident):
                self._thread = threading.Thread(
                    None, self._prefetch, "lancefeed-jax", work, daemon=True
                )
                self._thread.start()
            self._changed.wait_for(lambda: self.taken in self.ready)
            return self.ready[self.taken]

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _prefetch(self, arrays: FeedIterator, on_devices: Callable[[Any], Any]) -> None:
        while not self._is_closed:
            element = error = None
            try:
                element = on_devices(next(arrays))
            except Exception as raised:
                error = raised
            with self._changed:
                self.ready[self._made] = element, error, arrays.step
                self._made += 1
                self._changed.notify_all()
                if error:
                    self._thread = None
                    return
                self._changed.wait_for(lambda: self._made < self._wanted or self._is_closed)


def _narrowed(path: tuple, value: Any) -> np.ndarray:
    """Without 64-bit mode, JAX would wrap large integers without a word."""
    array = np.asarray(value)
    narrowed = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    if narrowed is not array and array.dtype.kind in "iu" and (narrowed != array).any():
        raise ValueError(
            f"batch{jax.tree_util.keystr(path)} has a value that {narrowed.dtype} cannot hold: "
            'leave the column out, or set jax.config.update("jax_enable_x64", True)'
        )
    return narrowed


def _check_columns(feed: Feed) -> None:
    form = feed._reading.form
    for leaf in () if form.yield_fn else feed._reading.layout.leaves:
        name = quoted(leaf.name)
        if leaf.dtype == "string":
            raise ValueError(f"JAX has no strings: leave column {name} out with select()")
        if leaf.ragged_rank and leaf.name not in form.pads:
            raise ValueError(f"JAX has no ragged arrays: use pad({{{name}: size}}), or pack()")


def _check_equal_shapes(feed: Feed) -> None:
    chain = feed._chain
    if chain.split and chain.order.has_short_batch:
        raise ValueError(
            "the hosts' parts of the last batch would differ in size: give batch() "
            "drop_remainder=True or pad_remainder=True"
        )
    form, leaves = feed._reading.form, feed._reading.layout.leaves
    told = {name for name, pad in form.pads.items() if pad.told_size_or}
    others = tuple(leaf for leaf in leaves if leaf.name not in told)
    if chain.split and chain.form.depends_on_neighbours(others):
        raise ValueError("each host would pad to its own longest row: give pad() a size")
