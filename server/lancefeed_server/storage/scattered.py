"""Many ranges of local files, each read straight to where it is wanted."""

import ctypes
import os
import sys
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np

from lancefeed_core.arrays import Indices, groups, running_total
from lancefeed_server.request.cancellation import check_cancelled

IS_POSSIBLE = sys.platform == "linux" and sys.maxsize > 1 << 32
_OPEN_FILES = 32
_RANGES_PER_CALL = 340  # the kernel takes 1,024 targets, and a range has up to three
_MAX_GAP_BYTES = 8 << 10  # reading through that costs less than another call


def read_ranges(
    paths: list[str],
    files: Indices,
    positions: Indices,
    sizes: Indices,
    buffers: list[np.ndarray],
    heads: np.ndarray | None = None,
) -> tuple[int, int]:
    """Fills the buffers with the ranges, one after another. It gives the reads and their bytes.

    With `heads`, each range begins with its row of that, which its size leaves out."""
    targets = np.stack([_addresses(buffers, sizes), sizes], 1)
    if heads is not None:
        head_sizes = np.full_like(sizes, heads.shape[1])
        targets = np.column_stack([_addresses([heads], head_sizes), head_sizes, targets])
        sizes = sizes + head_sizes
    order = np.argsort(files * (int(positions.max()) + 1) + positions)
    targets, files, starts = targets.take(order, 0), files[order], positions[order]
    stops = starts + sizes[order]

    gaps = np.append(-1, starts[1:] - stops[:-1])
    is_first = (gaps < 0) | (gaps > _MAX_GAP_BYTES) | (np.diff(files, prepend=-1) != 0)
    is_first[::_RANGES_PER_CALL] = True
    gaps[is_first] = 0
    if gaps.any():
        scrap = np.empty(_MAX_GAP_BYTES, np.uint8)
        targets = np.column_stack([np.full_like(gaps, scrap.ctypes.data), gaps, targets])
    firsts = np.flatnonzero(is_first)
    counts = np.diff(firsts, append=len(files))
    # Each is a file, the address and the number of its targets, and a start and a size.
    calls = np.column_stack(
        [
            files[firsts],
            targets.ctypes.data + firsts * targets.strides[0],
            counts * targets.shape[1] // 2,
            starts[firsts],
            stops[firsts + counts - 1] - starts[firsts],
        ]
    )
    for _, some in groups(np.unique(files[firsts], return_inverse=True)[1] // _OPEN_FILES):
        check_cancelled()
        _read(paths, calls[some].tolist())
    return len(calls), int(calls[:, -1].sum())


def _addresses(buffers: list[np.ndarray], sizes: Indices) -> Indices:
    """Returns the address of each range.

    The kernel writes wherever it is told to, so each range is checked to lie in its buffer.
    """
    edges, borders = running_total(sizes), running_total(np.array([b.nbytes for b in buffers]))
    owners = borders[1:-1].searchsorted(edges[:-1], "right")
    if sizes.min() < 0 or (edges[1:] > borders[owners + 1]).any():
        raise OSError("the ranges do not fit their buffers")
    return (np.array([each.ctypes.data for each in buffers]) - borders[:-1])[owners] + edges[:-1]


def _read(paths: list[str], calls: list[list[int]]) -> None:
    with ExitStack() as stack:
        opened, preadv = {}, _preadv()
        for file in {call[0] for call in calls}:
            opened[file] = os.open(paths[file], os.O_RDONLY)
            stack.callback(os.close, opened[file])
        for file, _, _, start, size in calls:  # so that a disk can work on them all at once
            os.posix_fadvise(opened[file], start, size, os.POSIX_FADV_WILLNEED)
        for file, targets, count, start, size in calls:
            if preadv(opened[file], targets, count, start) != size:
                raise OSError("a file gave less than was asked for")


@cache
def _preadv() -> Any:
    """Returns the C library's `preadv`.

    `os.preadv` wants an object for each range, which costs as much as a vector's copy.
    """
    function = ctypes.CDLL(None).preadv
    function.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_int64
    function.restype = ctypes.c_ssize_t
    return function
