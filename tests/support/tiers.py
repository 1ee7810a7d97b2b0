"""Which cases of a test `make test` runs, and which it leaves to `make test-all`."""

import os

import pytest

TRANSPORTS = ("stream", "graph")


def sized(usual, *, long):
    """The size of a random run, or of a matrix. `make test-all` asks for the long ones."""
    return long if os.environ.get("LONG_RUNS") else usual


def cases(name, *usual, slow=()):
    """Parametrizes a test. A case that names a transport runs where TensorFlow is loaded."""

    def case(value):
        marks = [pytest.mark.slow] if value in slow else []
        if value in TRANSPORTS:
            marks.append(pytest.mark.tensorflow)
        return pytest.param(value, marks=marks)

    return pytest.mark.parametrize(name, [case(value) for value in (*usual, *slow)])


both_transports = cases("transport", "stream", "graph")
mainly_stream = cases("transport", "stream", slow=["graph"])
mainly_graph = cases("transport", "graph", slow=["stream"])
