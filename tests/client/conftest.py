import pytest

import lancefeed


@pytest.fixture(scope="session")
def feed(write, worker):
    """A table as a Feed, through a worker."""
    return lambda table, **options: lancefeed.Feed(f"{worker.url}/{write(table, **options)}")
