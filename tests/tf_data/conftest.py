import inspect

import pytest
import tensorflow as tf

import lancefeed

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


def pytest_generate_tests(metafunc):
    """Most tests run above the transports, so only the stream carries them."""
    is_named = "transport" in inspect.signature(metafunc.function).parameters
    if is_named or metafunc.definition.get_closest_marker("both_transports"):
        metafunc.parametrize("transport", ["stream", "graph"], indirect=True)


@pytest.fixture
def transport(request):
    return getattr(request, "param", "stream")


@pytest.fixture
def open_dataset(worker, transport):
    return lambda name, **options: lancefeed.from_lance(
        f"{worker.url}/{name}", transport=transport, **options
    )


@pytest.fixture
def feed(write, open_dataset):
    """A table as a LanceDataset, through a worker."""
    return lambda table, **options: open_dataset(write(table, **options))
