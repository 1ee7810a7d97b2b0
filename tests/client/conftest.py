import pytest

import lancefeed


@pytest.fixture(scope="session")
def open_feed(worker):
    return lambda name, **options: lancefeed.Feed(f"{worker.url}/{name}", **options)
