"""What each of two ranks does, under any framework, to show that they agree on a table."""

import os

import lance

import lancefeed
from lancefeed._integrations.hosts import chains
from support.arrays import flat, ids
from support.processes import wait_until
from support.tables import numbered

RANK = int(os.environ["RANK"])


def batches(path, **options):
    return lancefeed.Feed(path, columns="id", **options).shuffle(seed=1).batch(8)


def opened_around_an_append(path):
    """Rank 0 opens version 1, and rank 1 opens version 2."""
    wait_until(lambda: lance.dataset(path).version == 1 + RANK)
    feed = batches(path)
    if not RANK:
        lance.write_dataset(numbered(10, 40), path, mode="append")
    return feed


def agreement(feed, barrier):
    """This rank's rows, and what it is told when the ranks have different filters."""

    def in_turn(make):
        for turn in range(2):
            if turn == RANK:
                made = make()
            barrier()
        return made

    def refusal():
        try:
            ids(feed.filter(f"id > {RANK}").split(2, RANK))
        except ValueError as error:
            return str(error)

    chains._WAIT_SECONDS = 0.1  # The ranks take turns, so nothing comes later.
    return {"rows": flat(ids(in_turn(lambda: feed.split(2, RANK)))), "refusal": in_turn(refusal)}
