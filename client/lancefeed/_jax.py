"""A Feed as JAX arrays."""

import queue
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
        self._ready: queue.SimpleQueue = queue.SimpleQueue()
        self._room = threading.Semaphore(_PREFETCHED_STEPS)
        self._closed = threading.Event()
        self._is_prefetching = False
        weakref.finalize(self, _stop, self._closed, self._room)

    def state(self) -> dict[str, Any]:
        """The position after the elements given so far, whatever has been prefetched."""
        return self._arrays.state_at(self._step)

    def __next__(self) -> Any:
        if not self._is_prefetching:
            self._is_prefetching = True
            work = self._arrays, self._on_devices, self._ready, self._room, self._closed
            threading.Thread(target=_prefetch, args=work, name="lancefeed-jax", daemon=True).start()
        was_early = not self._ready.empty()
        element, error, self._step = self._ready.get()
        self._room.release()
        if error is None:
            return element
        self._is_prefetching = False
        if was_early and isinstance(error, ConnectionError):
            return next(self)
        raise error


def _prefetch(
    arrays: FeedIterator,
    on_devices: Callable[[Any], Any],
    ready: queue.SimpleQueue,
    room: threading.Semaphore,
    closed: threading.Event,
) -> None:
    while room.acquire() and not closed.is_set():
        try:
            ready.put((on_devices(next(arrays)), None, arrays.step))
        except Exception as error:
            ready.put((None, error, arrays.step))
            return


def _stop(closed: threading.Event, room: threading.Semaphore) -> None:
    closed.set()
    room.release()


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
    bucket, leaves = chain.order.bucket, feed._reading.layout.leaves
    others = tuple(
        leaf for leaf in leaves if not (bucket and bucket.boundaries and leaf.name == bucket.column)
    )
    if chain.split and chain.form.depends_on_neighbours(others):
        raise ValueError("each host would pad to its own longest row: give pad() a size")
