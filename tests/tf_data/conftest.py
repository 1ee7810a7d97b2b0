import pytest

import lancefeed


@pytest.fixture
def transport():
    """Most tests run above the transports. The others parametrize this: see `support.tiers`."""
    return "stream"


@pytest.fixture
def open_dataset(worker, transport):
    return lambda name, **options: lancefeed.from_lance(
        f"{worker.url}/{name}", transport=transport, **options
    )


@pytest.fixture
def feed(write, open_dataset):
    """A table as a LanceDataset, through a worker."""
    return lambda table, **options: open_dataset(write(table, **options))
