"""How steps are grouped for speed. Nothing here changes which rows a step holds.

A *chunk* is the steps that cross into TensorFlow together. A *piece* is the steps that a worker
reads from storage together, and that a client asks for in one stream.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from lancefeed_core.arrays import ceil_div, even_part
from lancefeed_core.order.order import Order
from lancefeed_core.order.stage import MAX_POSITION
from lancefeed_core.planning.locality import Locality
from lancefeed_core.planning.stripe import Stripe

_CHUNK_BYTES = 12 << 20  # each costs both sides some Python and a few thread hand-offs
_PAGE_CHUNK_BYTES = 13 << 18  # 3.25 MiB: one page, with room for rows that run large
MAX_BATCH_BYTES = 1 << 30
_MAX_CHUNK_STEPS = 1024
# Python does some work for each column of each chunk, so a wide table has larger ones.
_CHUNK_BYTES_PER_COLUMN, _MAX_CHUNK_BYTES = 16 << 10, 24 << 20
_CHUNKS_PER_WIDE_PIECE = 4
_PIECE_BYTES_PER_COLUMN = 4 << 20  # Lance's cost for each read grows with the columns
_MIN_PIECE_BYTES, _MAX_PIECE_BYTES = 16 << 20, 32 << 20
_MAX_WINDOW_BYTES = 192 << 20
_RANDOM_ACCESS_ROW_BYTES = 32 << 10  # from here on, one row is itself a long read
_INDEX_BYTES_PER_ROW = 64  # what the arithmetic for a row holds in memory
_SHORT_RUN_BYTES = 12 << 10  # of a column. Lance reads and decodes about 8 KiB at a time
_SHORT_BLOCK_BYTES_PER_COLUMN = _SHORT_RUN_BYTES // 2
_WIDE_ROW_BYTES, _SHORT_WIDE_BLOCK_BYTES = 2 << 10, 96 << 10  # a read costs as much as this copy
_CHEAP_GAP_BYTES, _MAX_SHARED_GAP_BYTES = 48 << 10, 256 << 10  # of a column, between runs
_CHUNK_SECONDS, _PIECE_SECONDS = 0.1, 1.0  # of functions: they bound the work done ahead
_SOURCES_PER_PIECE, _MAX_PIECES_IN_ONE = 64, 6
_MAX_PIECE_EPOCHS = 64  # each epoch of a tiny table costs a permutation


@dataclass(frozen=True)
class Pieces:
    order: Order
    row_bytes: int
    columns: int
    is_costly: bool = False  # to compute, so that pieces should be many enough for many workers
    may_share: bool = False  # whether other hosts' reads can reach the same worker
    is_paged: bool = False  # as the graph transport's replies are
    stripe: Stripe | None = None  # only these of each step's rows are sent
    row_seconds: float = 0.0  # that functions take

    def __post_init__(self) -> None:
        if self.step_bytes > MAX_BATCH_BYTES:
            raise ValueError(
                f"a batch of {self.order.step_rows:,} rows would be about "
                f"{self.step_bytes >> 20:,} MiB, and the limit is {MAX_BATCH_BYTES >> 20:,} MiB: "
                "use a smaller batch or select fewer columns"
            )

    @cached_property
    def locality(self) -> Locality:
        return Locality(self.order)

    @property
    def step_bytes(self) -> int:
        return self.order.step_rows * self.row_bytes

    @property
    def chunk_bytes(self) -> int:
        is_small = self.is_paged or self.is_costly  # the first step waits for its whole chunk
        return self.small_chunk_bytes if is_small else max(_CHUNK_BYTES, self._wide_chunk_bytes)

    @property
    def small_chunk_bytes(self) -> int:
        return max(_PAGE_CHUNK_BYTES, self._wide_chunk_bytes)

    @property
    def _wide_chunk_bytes(self) -> int:
        return min(_MAX_CHUNK_BYTES, self.columns * _CHUNK_BYTES_PER_COLUMN)

    @cached_property
    def chunk_steps(self) -> int:
        return min(self.untimed_chunk_steps, self._steps_in(_CHUNK_SECONDS))

    @property
    def untimed_chunk_steps(self) -> int:
        """Returns the steps in a chunk without regard to measured times, so that every run gets the
        same."""
        if self._lies_close:  # a host that ran several pieces ahead would share none of them
            steps = _MIN_PIECE_BYTES // self.held_bytes(self.locality.sharers)
            return max(1, min(self._filling_steps, steps))
        return self._filling_steps

    @property
    def _filling_steps(self) -> int:
        return max(1, min(_MAX_CHUNK_STEPS, self.chunk_bytes // max(1, self.step_bytes)))

    def _steps_in(self, seconds: float) -> int:
        step_seconds = self.row_seconds * self.order.step_rows
        return max(1, int(seconds / step_seconds)) if step_seconds else MAX_POSITION

    @cached_property
    def is_shared(self) -> bool:
        """Tells whether this split's rows lie so close to other splits' that one read should serve
        all.

        Pieces are then the same for all of them, so they cannot be cut short for slow functions.
        """
        if not self._lies_close:
            return False
        steps = _MIN_PIECE_BYTES // self.held_bytes(self.locality.sharers)
        return steps <= 2 * self._steps_in(_PIECE_SECONDS)

    @cached_property
    def _lies_close(self) -> bool:
        near = self.locality
        return (
            self.may_share
            and near.sharers > 1
            and near.sharers * self.row_bytes <= _MAX_SHARED_GAP_BYTES * self.columns
            and near.run_rows is not None
            and near.run_rows * self.row_bytes < _SHORT_RUN_BYTES * self.columns
            and self.held_bytes(near.sharers) <= _MAX_WINDOW_BYTES // 2
        )

    @property
    def is_cheap_alone(self) -> bool:
        """Tells whether a shared piece is far more than one split makes storage read by itself."""
        gap_bytes = (self.locality.run_rows or 0) * self.locality.sharers * self.row_bytes
        return gap_bytes > _CHEAP_GAP_BYTES * self.columns

    def joint_bytes(self, steps: int) -> int:
        """Returns `held_bytes` with the rows of all the hosts that share the read."""
        return self.held_bytes(steps) * (self.locality.sharers if self.is_shared else 1)

    @property
    def max_chunk_steps(self) -> int:
        """Returns the most steps in a chunk that a worker accepts.

        A client that has measured other sizes may want more.
        """
        return min(_MAX_CHUNK_STEPS, 8 * self._filling_steps)

    def held_bytes(self, steps: int) -> int:
        """Returns what `steps` steps take in memory while they are read."""
        return steps * self.order.step_rows * max(self.row_bytes, _INDEX_BYTES_PER_ROW)

    def own_bytes(self, steps: int) -> int:
        """Returns `held_bytes` for one source of a mix, without the others' rows."""
        share = min(1, 2 * self.order.mix.share) if self.order.mix else 1
        return int(self.held_bytes(steps) * share)

    def around(self, step: int) -> tuple[int, int]:
        """Returns the piece that holds `step`."""
        start, stop = self.joint_around(step)
        return start, min(stop, self.order.end)

    def number_of(self, step: int) -> int:
        """Returns the number of the piece that holds `step`.

        Neighbours nearly always have consecutive ones.
        """
        start, stop = self.joint_around(step)
        return (start + stop) // 2 // self.usual_steps

    @cached_property
    def usual_steps(self) -> int:
        """Returns the usual number of steps in a piece. `skip` may shorten the first one."""
        first = self.joint_around(0)[1]
        start, stop = self.joint_around(first) if first < self._cut.end else (0, 1)
        return max(first, stop - start)

    @property
    def _most_steps(self) -> int:
        return MAX_POSITION if self.is_shared else self._steps_in(_PIECE_SECONDS)

    @property
    def _cut(self) -> Order:
        return self.locality.joint if self.is_shared else self.order

    def joint_around(self, step: int) -> tuple[int, int]:
        """Does what `around` does, but may reach a step past the end of a shard."""
        target = min(
            _MAX_PIECE_BYTES, max(_MIN_PIECE_BYTES, self.columns * _PIECE_BYTES_PER_COLUMN)
        )
        if self.row_bytes >= _RANDOM_ACCESS_ROW_BYTES:  # or there would be few rows for each call
            target = _MAX_PIECE_BYTES
        target = max(target, _CHUNKS_PER_WIDE_PIECE * self._wide_chunk_bytes)
        if mix := self.order.mix:  # each source's part of a piece takes a call
            target *= min(_MAX_PIECES_IN_ONE, ceil_div(mix.sources, _SOURCES_PER_PIECE))
        steps = max(1, min(target // self.joint_bytes(1), self._most_steps))
        windows = self._cut.levels[-1].windows
        if windows and self.row_bytes < _RANDOM_ACCESS_ROW_BYTES:
            (batch, level), shards = self.order.batching, self.locality.shards_of_windows
            epoch_steps = ceil_div(windows.rows, batch.usual_rows(level) * shards)
            if epoch_steps > steps:
                filling = steps * windows.count // epoch_steps
                return self._in_window(
                    step, self._merged(filling, epoch_steps * windows.start(1) // windows.rows)
                )
            steps = min(steps, _MAX_PIECE_EPOCHS * epoch_steps)
        steps = ceil_div(steps, self.chunk_steps) * self.chunk_steps
        start = step - step % steps
        return start, min(start + steps, self._cut.end)

    def covering(self, first: int, stop: int) -> Iterator[tuple[int, int]]:
        """Cuts steps [first, stop) where pieces end."""
        while first < stop:
            end = min(stop, self.around(first)[1])
            yield first, end
            first = end

    @property
    def _most_window_bytes(self) -> int:
        return _MAX_PIECE_BYTES if self.is_costly else _MAX_WINDOW_BYTES

    def _merged(self, filling: int, window_steps: int) -> int:
        """Returns how many windows are read together: enough to fill a piece, or for long reads."""
        merged, blocks = 1, self.locality.block_rows
        short = _SHORT_BLOCK_BYTES_PER_COLUMN * self.columns
        if self.row_bytes >= _WIDE_ROW_BYTES and not self.is_shared:
            short = max(short, _SHORT_WIDE_BLOCK_BYTES)
        for rows in blocks[:-1]:
            steps = 2 * merged * window_steps
            has_room = (
                self.joint_bytes(steps) <= self._most_window_bytes and steps <= self._most_steps
            )
            if has_room and rows * self.row_bytes < short:
                merged *= 2
        return max(merged, filling // merged * merged)

    def _in_window(self, step: int, merged: int) -> tuple[int, int]:
        start, stop = self._cut.levels[-1].window_span(step, merged)
        steps = stop - start
        # Windows are sized by stored bytes, so data that compresses well can outgrow memory.
        parts = min(steps, ceil_div(self.joint_bytes(steps), self._most_window_bytes))
        parts = max(parts, ceil_div(steps, self._most_steps))
        part = even_part(steps, parts, step - start)
        return start + part * steps // parts, start + (part + 1) * steps // parts
