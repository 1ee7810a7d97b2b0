"""A worker on this machine, for the examples that need no set-up."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def serving(root: str | Path, *flags: str) -> Iterator[str]:
    """Gives its URL."""
    command = [sys.executable, "-m", "lancefeed", "serve", root, "--port", "0"]
    here = Path(__file__).parent  # where it looks for modules of transforms
    with subprocess.Popen(
        [*command, *flags], stdout=subprocess.PIPE, text=True, cwd=here
    ) as worker:
        try:
            yield worker.stdout.readline().split()[-1]  # "serving ROOT on URL"
        finally:
            worker.terminate()
