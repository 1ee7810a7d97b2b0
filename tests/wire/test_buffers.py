import numpy as np
import pyarrow as pa
import pytest

from lancefeed_wire import buffers
from lancefeed_wire.buffers import allocate, release_spares

SIZE = 1 << 20


@pytest.fixture(autouse=True)
def no_spares():
    release_spares()


@pytest.mark.parametrize(
    "holder",
    [
        lambda array: array[10:].view(np.int16)[3:],
        lambda array: np.frombuffer(pa.py_buffer(array[64:]).slice(8), np.uint8),
        lambda array: pa.array(array.view(np.int64)).slice(5),
        lambda array: array[1:].data,
    ],
)
def test_a_buffer_is_used_again_only_once_nothing_refers_to_it(holder):
    array = allocate(SIZE)
    address, held = array.ctypes.data, holder(array)
    del array
    other = allocate(SIZE)
    assert address % 64 == 0 and other.ctypes.data != address
    del held
    assert allocate(SIZE - 1000).ctypes.data == address


def test_spares_stay_within_what_was_in_use_and_go_when_released():
    for size in range(SIZE // 2, 30 * SIZE, SIZE // 2):
        held = [allocate(size) for _ in range(3)]
        del held
        assert (
            sum(each.size for each in buffers._spare.copy().values())
            <= 5 * size + buffers._SLACK_BYTES
        )
    held = allocate(SIZE)
    release_spares()
    del held
    assert not buffers._spare


def test_an_odd_size_does_not_push_out_the_usual_ones():
    usual = [allocate(12 * SIZE) for _ in range(3)]
    addresses = {each.ctypes.data for each in usual}
    del usual
    allocate(5 * SIZE)
    assert addresses < buffers._spare.keys()
