import pytest
import tensorflow as tf

import lancefeed

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


@pytest.fixture(scope="session", params=["stream", "graph"])
def transport(request):
    return request.param


@pytest.fixture(scope="session")
def open_dataset(worker, transport):
    return lambda name, **options: lancefeed.from_lance(
        f"{worker.url}/{name}", transport=transport, **options
    )


@pytest.fixture(scope="session")
def feed(write, open_dataset):
    """A table as a LanceDataset, through a worker, over each transport."""
    return lambda table, **options: open_dataset(write(table, **options))
