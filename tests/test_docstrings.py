"""Each public call's docstring names its arguments, and has an example that gives what it shows."""

import inspect
import re
from operator import attrgetter

import pytest

import lancefeed
from lancefeed_server.functions import registry
from support.docstrings import (
    ALL,
    OF_OTHER_FRAMEWORKS,
    OF_TENSORFLOW,
    check_example,
    write_sample_tables,
)


@pytest.fixture(autouse=True)
def sample_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_functions", dict(registry._functions))
    write_sample_tables()


def check_arguments(name, call):
    described = re.findall(r"^    \**(\w+): ", inspect.getdoc(call), re.M)
    arguments = inspect.signature(call).parameters if callable(call) else ()
    assert described == [each for each in arguments if each != "self"], name


def test_the_calls_that_need_no_framework():
    for name in (each for each in ALL if each != "Trainer"):
        check_arguments(name, call := attrgetter(name)(lancefeed))
        if name not in OF_TENSORFLOW + OF_OTHER_FRAMEWORKS:
            check_example(name, inspect.getdoc(call))


@pytest.mark.tensorflow
def test_the_calls_of_tf_data():
    for name in (*OF_TENSORFLOW, "LanceDataset"):
        check_example(name, inspect.getdoc(attrgetter(name)(lancefeed)))
    for name, call in vars(lancefeed.LanceDataset).items():
        if name[0] == "_":
            continue
        if call.__doc__:
            check_arguments(name, call)
            check_example(name, inspect.getdoc(call))
        else:  # `help` shows the docstring of the Feed's method.
            assert inspect.getdoc(call) == inspect.getdoc(getattr(lancefeed.Feed, name))
