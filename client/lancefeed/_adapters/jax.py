"""A chain as JAX arrays."""

import atexit
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from lancefeed._adapters.closing import Closable
from lancefeed._adapters.numpy import FeedIterator, NumpyFeed
from lancefeed._position.formats import state_dict
from lancefeed._position.passes import Pass
from lancefeed._position.run import Run
from lancefeed_core.messages import quoted
from lancefeed_core.order.split import Split

_PREFETCHED_STEPS = 2
_EXIT_SECONDS = 2.0
_THREAD_NAME = "lancefeed-jax"
_aheads: "weakref.WeakSet[_Ahead]" = weakref.WeakSet()


class JaxFeed:
    """Iterating it gives a Feed's elements on devices. Its iterators have `state()`."""

    def __init__(self, run: Run, sharding: Any) -> None:
        self._feed, self._sharding = NumpyFeed(run), sharding
        self._device = jax.config.jax_default_device
        _check_columns(self._feed)
        if spans_hosts(sharding):
            _check_equal_shapes(self._feed)

    def __len__(self) -> int:
        return len(self._feed)

    def __iter__(self) -> "JaxIterator":
        device = jax.config.jax_default_device or self._device  # each thread has its own
        own = self._feed.begin()
        ahead = self._feed.iterator(Pass(own.start, replace(own.progress)))
        return JaxIterator(ahead, own, partial(self._on_devices, device))

    def _on_devices(self, device: Any, element: Any) -> Any:
        element = jax.tree_util.tree_map_with_path(_narrowed, element)
        if self._sharding is None:
            with jax.default_device(device):
                return jax.device_put(element)
        return jax.tree.map(
            lambda sharding, part: jax.tree.map(partial(self._laid_out, sharding), part),
            self._sharding,
            element,
        )

    def _laid_out(self, sharding: jax.sharding.Sharding, array: np.ndarray) -> jax.Array:
        split = self._feed.run.start.chain.split
        if sharding.is_fully_addressable:
            return jax.device_put(array, sharding)
        if split is None:
            return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
        shape = (len(array) * split.count, *array.shape[1:])
        starts = _own_starts(sharding, shape, split)

        def part(index: tuple[slice, ...]) -> np.ndarray:
            start, stop, _ = index[0].indices(shape[0])
            return array[(slice(starts[start], starts[start] + stop - start), *index[1:])]

        return jax.make_array_from_callback(shape, sharding, part)


def spans_hosts(sharding: Any) -> bool:
    return not all(each.is_fully_addressable for each in jax.tree.leaves(sharding))


@lru_cache(256)
def _own_starts(sharding: Any, shape: tuple[int, ...], split: Split) -> dict[int, int]:
    """Maps each run of the global rows that lies on this process to where it starts in the
    split."""
    runs: dict[int, set[tuple[int, int]]] = defaultdict(set)
    for device, index in sharding.devices_indices_map(shape).items():
        runs[device.process_index].add(index[0].indices(shape[0])[:2])
    own, rows = sorted(runs[jax.process_index()]), shape[0] // split.count
    first = rows * split.index
    if all(first <= start and stop <= first + rows for start, stop in own):
        return {start: start - first for start, _ in own}
    groups = sorted({tuple(sorted(each)) for each in runs.values()})  # processes with the same rows
    sizes = {sum(stop - start for start, stop in group) for group in groups}
    if len(sizes) > 1 or len(groups) * max(sizes) != shape[0]:
        raise ValueError(
            "this sharding does not deal the rows evenly to processes: leave split() out"
        )
    place = groups.index(tuple(own))
    fitting = {place, jax.process_index()} if len(groups) == len(runs) else {place}
    if split.count != len(groups) or split.index not in fitting:
        raise ValueError(
            f"under this sharding, this process needs split({len(groups)}, {place}), not "
            f"split({split.count}, {split.index})"
        )
    return {start: turn * (stop - start) for turn, (start, stop) in enumerate(own)}


class JaxIterator(Closable, Iterator[Any]):
    """A thread keeps a few steps on the devices. It stops at an error, and the next call takes
    over from there, so that an outage counts only while a step is needed."""

    def __init__(self, arrays: FeedIterator, own: Pass, on_devices: Callable[[Any], Any]) -> None:
        self._arrays, self._pass, self._on_devices = arrays, own, on_devices
        weakref.finalize(self, own.progress.close)
        self._step = 0
        self._ahead = _Ahead()
        weakref.finalize(self, self._ahead.close)

    def state(self) -> dict[str, Any]:
        """Returns the position after the elements given so far, whatever has been prefetched."""
        return state_dict(self._pass.start.after(self._step))

    def _release(self) -> None:
        self._pass.progress.close()
        self._ahead.close()
        self._arrays.close()

    def __next__(self) -> Any:
        self._check_open()
        ahead, number = self._ahead, self._ahead.taken
        was_early = number in ahead.ready
        element, error, step = ahead.wait(self._arrays, self._on_devices)
        self._pass.progress.reach(step)
        if isinstance(error, StopIteration):
            self._pass.progress.end()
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
        _aheads.add(self)

    def wait(self, *work: Any) -> tuple[Any, Exception | None, int]:
        with self._changed:
            self.ready.pop(self.taken - 1, None)
            self._wanted = self.taken + 1 + _PREFETCHED_STEPS
            self._changed.notify_all()
            if self.taken not in self.ready and not (self._thread and self._thread.ident):
                self._thread = threading.Thread(
                    None, self._prefetch, _THREAD_NAME, work, daemon=True
                )
                self._thread.start()
            self._changed.wait_for(lambda: self.taken in self.ready)
            return self.ready[self.taken]

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self.ready.clear()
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


@atexit.register
def _settle() -> None:
    """Waits at exit for the threads that prefetch.

    A thread that is inside JAX when Python ends aborts the process.
    """
    for ahead in list(_aheads):
        ahead.close()
    for thread in threading.enumerate():
        if thread.name == _THREAD_NAME:
            thread.join(_EXIT_SECONDS)


def _narrowed(path: tuple, value: Any) -> np.ndarray:
    """Casts an array to JAX's dtype, and raises if a value would change.

    Without 64-bit mode, JAX would wrap large integers without a word.
    """
    array = np.asarray(value)
    narrowed = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    if narrowed is not array and array.dtype.kind in "iu" and (narrowed != array).any():
        raise ValueError(
            f"batch{jax.tree_util.keystr(path)} has a value that {narrowed.dtype} cannot hold: "
            'leave the column out, or set jax.config.update("jax_enable_x64", True)'
        )
    return narrowed


def _check_columns(feed: NumpyFeed) -> None:
    form = feed.reading.form
    if form.yield_fn:
        return
    for leaf in feed.reading.layout.leaves:
        name = quoted(leaf.name)
        if leaf.dtype == "string":
            raise ValueError(f"JAX has no strings: leave column {name} out with select()")
        if leaf.ragged_rank and leaf.name not in form.pads:
            raise ValueError(f"JAX has no ragged arrays: use pad({{{name}: size}}), or pack()")


def _check_equal_shapes(feed: NumpyFeed) -> None:
    chain = feed.reading.chain
    if chain.split and chain.order.has_short_batch:
        raise ValueError(
            "the hosts' parts of the last batch would differ in size: give batch() "
            "drop_remainder=True or pad_remainder=True"
        )
    form, leaves = feed.reading.form, feed.reading.layout.leaves
    told = {name for name, pad in form.pads.items() if pad.told_size_or}
    others = tuple(leaf for leaf in leaves if leaf.name not in told)
    if chain.split and chain.form.depends_on_neighbours(others):
        raise ValueError("each host would pad to its own longest row: give pad() a size")
