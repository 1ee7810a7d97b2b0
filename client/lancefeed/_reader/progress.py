"""A progress bar for a plan that has to go through all the rows."""

import threading
from contextlib import suppress

from tqdm import tqdm

from lancefeed._reader.endpoints import Endpoint
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_QUIET_SECONDS, _POLL_SECONDS = 2.0, 1.0
_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}"


def plan_with_progress(endpoint: Endpoint, request: pb.PlanRequest) -> pb.PlanResponse:
    is_done = threading.Event()

    def show() -> None:
        if is_done.wait(_QUIET_SECONDS):
            return
        asking, label = pb.PlanRequest(query=request.query, progress=True), "lancefeed: planning"
        with tqdm(desc=label, total=1.0, bar_format=_FORMAT, leave=False) as bar, suppress(OSError):
            while not is_done.is_set():
                bar.n = max(bar.n, endpoint.plan(asking).progress)
                bar.refresh()
                is_done.wait(_POLL_SECONDS)

    threading.Thread(target=show, name="lancefeed-progress", daemon=True).start()
    try:
        return endpoint.plan(request)
    finally:
        is_done.set()
