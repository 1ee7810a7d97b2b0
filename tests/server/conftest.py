import pytest

from lancefeed_server.delivery.worker import Worker
from lancefeed_server.storage.root import Root


@pytest.fixture
def local(root):
    """A worker in this process, with empty caches."""
    return Worker(Root(str(root)))
