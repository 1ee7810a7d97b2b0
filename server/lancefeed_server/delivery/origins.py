"""Which stored rows a step draws on."""

import numpy as np
import pyarrow as pa

from lancefeed_core.order.batch import MAX_BATCH_ROWS
from lancefeed_core.order.located import VALID
from lancefeed_core.order.order import Order
from lancefeed_core.order.repeat import ENDLESS_CYCLES
from lancefeed_server.rows.rows import Rows, ids_of
from lancefeed_wire.frames import as_stream
from lancefeed_wire.v1 import lancefeed_pb2 as pb


def origins(rows: Rows, order: Order, request: pb.ReadRequest) -> bytes:
    first, stop = request.first_step, request.stop_step
    order.check_steps(first, stop)
    if stop - first != 1:
        raise ValueError("origins are given for one step at a time")
    located = order.locate(first, stop, request.epoch, True)
    owners, ids = ids_of(rows, located.numbers) if len(located) else [located.numbers] * 2
    epochs = located.by_epoch(lambda epoch: epoch % ENDLESS_CYCLES)
    return as_stream(
        pa.table({"row": owners, "epoch": epochs[owners], "_rowid": ids.view(np.uint64)})
    )


def offsets(rows: Rows, order: Order, request: pb.ReadRequest) -> bytes:
    first, stop = request.first_step, request.stop_step
    order.check_steps(first, stop)
    if stop - first > max(1, MAX_BATCH_ROWS // order.step_rows):
        raise ValueError(f"offsets are given for at most {MAX_BATCH_ROWS:,} rows at a time")
    located = order.locate(first, stop, request.epoch)
    found = np.where(located.added.get(VALID, True), rows.places(located.numbers), -1)
    return found.astype("<i8").tobytes()
