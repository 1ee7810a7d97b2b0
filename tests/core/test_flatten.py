import sys

import numpy as np
import pyarrow as pa
import pytest

from lancefeed_core.columns.flatten import Layout
from lancefeed_core.columns.schemas import read_storage_schema
from support.column_cases import CASES, table_of


def prepared(name, repeats):
    table = table_of([name], repeats)
    storage = read_storage_schema(table.schema.serialize().to_pybytes())
    layout = Layout.of(storage, {}, [name])
    column = table[0].chunk(0).view(storage.types[0]).cast(layout.schema.types[0])
    return layout, pa.record_batch([column], schema=layout.schema)


def flattened(layout, batches):
    buffers = layout.flatten(batches, np.array([sum(map(len, batches))]))
    return [b.tobytes() if isinstance(b, np.ndarray) else b.to_pylist() for b in buffers]


@pytest.mark.parametrize("name", CASES)
def test_sliced_and_chunked_arrays_give_the_same_buffers(name):
    layout, whole = prepared(name, 2)
    longer = prepared(name, 5)[1]
    parts = [longer.slice(9, 2), longer.slice(5, 0), longer.slice(11, 4)]
    assert flattened(layout, parts) == flattened(layout, [whole])


@pytest.mark.parametrize("name", CASES)
def test_the_python_work_does_not_grow_with_the_rows(name):
    def python_events(repeats):
        layout, batch = prepared(name, repeats)
        layout.flatten([batch], np.array([len(batch)]))
        events = []

        def trace(frame, event, argument):
            events.append(event)
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        layout.flatten([batch], np.array([len(batch)]))
        sys.settrace(previous)
        return len(events)

    assert python_events(300) < python_events(2) + 300
