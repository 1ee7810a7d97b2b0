"""The release before this one, in the same run. Its trainer answers calls, as in mosaic.py."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import lancefeed
from benchmarks import servers
from benchmarks.remote import answer_calls
from benchmarks.timing import Drain, Rate

RELEASE, _COMMIT = "0.2.0", "6a8b3b9"
_FOLDERS = ["client", "core", "protos", "server"]


@contextlib.contextmanager
def release(folder: Path) -> Iterator[Callable[..., Callable[[], Rate]]]:
    """Gives a function from a table, a batch size and `decode_image`'s arguments to a contender."""
    with tempfile.TemporaryDirectory() as code:
        archive = subprocess.check_output(["git", "archive", _COMMIT, *_FOLDERS])
        subprocess.run(["tar", "-x", "-C", code], input=archive, check=True)
        env = os.environ | {"PYTHONPATH": os.pathsep.join(f"{code}/{each}" for each in _FOLDERS)}
        with (
            servers.worker(folder, "--data-port", 0, env=env) as worker,
            servers.peer(".venv", "earlier", env) as trainer,
        ):
            yield (
                lambda name, *rest: (
                    lambda: Rate(trainer("rate", f"grpc://{worker.address}/{name}", *rest))
                )
            )


def rate(uri: str, batch: int, decoding: dict | None = None) -> float:
    assert lancefeed.__version__ == RELEASE, "this is not the earlier release"
    rows = lancefeed.from_lance(uri).shuffle()
    rows = rows.select(["id", "image"]).decode_image("image", **decoding) if decoding else rows
    return Drain(rows.batch(batch).epoch(0).repeat())().rows_per_second


if __name__ == "__main__":
    answer_calls(globals())
