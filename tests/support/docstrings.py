"""The public calls, and the examples in their docstrings."""

import doctest
import runpy

import lancefeed
from support.processes import REPOSITORY

FEED = ["Feed", *(f"Feed.{name}" for name in dir(lancefeed.Feed) if name[0] != "_")]
FEED.remove("Feed.batch_size")  # It is `batch` by another name.
OF_TENSORFLOW = ["from_lance", "Feed.to_tf", "Feed.to_sparse"]
OF_OTHER_FRAMEWORKS = ["Feed.to_torch", "Feed.to_dataloader", "Feed.to_jax", "Trainer"]
ALL = list(dict.fromkeys([*FEED, "mix", "transform", "Ragged", *OF_TENSORFLOW, "Trainer"]))


def write_sample_tables():
    runpy.run_path(str(REPOSITORY / "examples/sample_tables.py"), run_name="__main__")


def check_example(name, docstring):
    example = doctest.DocTestParser().get_doctest(docstring, {"lancefeed": lancefeed}, name, "", 0)
    example.globs["__name__"], report = "__main__", []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    result = runner.run(example, out=report.append)
    assert result.attempted and not result.failed, "".join(report) or f"{name} has no example"
