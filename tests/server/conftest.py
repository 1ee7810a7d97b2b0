import pytest

from lancefeed_server.storage.root import Root
from lancefeed_server.worker import Worker


@pytest.fixture
def local(root):
    """A worker in this process, with empty caches."""
    return Worker(Root(str(root)))
