"""One of two hosts. It marks its values with the id at which it stalls."""

import sys
import time

import lancefeed
from lancefeed_server.writing.columns import staging

uri, path, index, stall = *sys.argv[1:3], *map(int, sys.argv[3:])
staging.SAVE_SECONDS = 0


def function(batch):
    if batch["id"][0] >= stall:
        time.sleep(600)
    return 1000 * stall + batch["id"]


lancefeed.Feed(uri).batch(20).split(2, index).write_columns("y", function, to=path)
