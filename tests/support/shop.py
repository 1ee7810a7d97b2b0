"""A log of clicks and its items, which change, with pandas as the model of what is made of them."""

import json
import random
from collections import Counter

import lance
import pandas as pd
import pyarrow as pa
import pytest

import lancefeed
from support.arrays import elements, flat

CLICKS = pa.schema({"id": pa.int64(), "user": pa.string(), "item": pa.int16(), "time": pa.int64()})


class Shop:
    """A click's `id` counts up as they are written. Times are out of order, and have ties."""

    def __init__(self, folder, rng, url=None):
        self.folder, self.rng, self.url = folder, rng, url or folder
        self._next_click = self._next_item = 0
        self.add_items(9, mode="create")
        self.add_clicks(40, mode="create")

    def dataset(self, name):
        return lance.dataset(self.folder / name)

    def feed(self, name):
        return lancefeed.Feed(f"{self.url}/{name}")

    def frame(self, name):
        return self.dataset(name).to_table().to_pandas()

    def add_clicks(self, count, mode="append"):
        rng, keys = self.rng, range(self._next_click, self._next_click + count)
        rows = [
            {"id": key, "user": rng.choice("aaabbc"), "item": rng.randrange(14)}
            | {"time": rng.randrange(25)}
            for key in keys
        ]
        self._next_click += count
        self._write("clicks", pa.Table.from_pylist(rows, CLICKS), mode)

    def add_items(self, count, mode="append"):
        keys = self.rng.sample(range(self._next_item, self._next_item + count), count)
        self._next_item += count
        self._write("items", pa.table({"item": keys, "price": [key % 4 for key in keys]}), mode)

    def change(self):
        every = self.rng.randint(3, 6)
        self.rng.choice(
            [
                lambda: self.add_clicks(self.rng.randint(1, 20)),
                lambda: self.add_items(2),
                lambda: self.dataset("clicks").delete(f"id % {every + 3} = 1"),
                lambda: self.dataset("items").delete(f"item = {every}"),
                lambda: self.dataset("clicks").update({"time": "time + 1"}, f"id % {every} = 1"),
                lambda: self.dataset("items").update({"price": "price + 1"}, f"item % {every} = 1"),
                lambda: self.dataset("clicks").optimize.compact_files(target_rows_per_fragment=16),
            ]
        )()

    def _write(self, name, table, mode):
        options = {"max_rows_per_file": 13, "enable_stable_row_ids": True}
        lance.write_dataset(table, self.folder / name, mode=mode, **options)


def expected_rows(shop, least_before, least_after, drops):
    clicks, items = shop.frame("clicks").sort_values("id"), shop.frame("items")
    prices = dict(zip(items["item"], items["price"], strict=True))
    counted = clicks[clicks["item"] >= least_before].sort_values("time", kind="stable")
    rows = {}
    for click in counted[counted["time"] >= least_after].itertuples():
        earlier = counted[(counted["user"] == click.user) & (counted["time"] < click.time)]
        known = [item for item in earlier["item"].tail(3) if item in prices]
        if click.item in prices or not drops:
            rows[click.id] = {"id": click.id, "price": prices.get(click.item, -1)}
            rows[click.id] |= {"item_history": known, "past_price": [prices[n] for n in known]}
    return rows


def check_shop(folder, seed):
    """Histories, joins and statistics, through several resumes between which both tables change."""
    rng = random.Random(seed)
    shop, drops = Shop(folder, rng), rng.random() < 0.6
    before, after = rng.choice([0, 2]), rng.choice([0, 5])

    def chain():
        items = shop.feed("items")
        rows = shop.feed("clicks").filter(f"item >= {before}")
        rows = rows.with_history("item", 3, by="user", order_by="time")
        rows = rows.join(items, "item", missing="drop" if drops else "null")
        rows = rows.join(items, "item_history", right_on="item", prefix="past_", missing="drop")
        rows = rows.filter(f"time >= {after}").select(["id", "price", "item_history", "past_price"])
        return rows.fill_null({"price": -1}).shuffle(seed=seed).batch(4).epoch(1)

    def read(feed):
        """Gives the rows of each step, from any number of hosts."""
        hosts = rng.choice([1, 2, 4])
        steps = zip(*(elements(feed.split(hosts, at)) for at in range(hosts)), strict=True)
        return [flat(pd.DataFrame(part).to_dict("records") for part in step) for step in steps]

    state, given, rest = None, set(), None
    for _ in range(3):
        feed, expected = chain(), expected_rows(shop, before, after, drops)
        assert rest is None or read(feed.resume(state)) == rest  # Both versions were pinned.
        resumed = feed.resume(state, follow=True)
        step = rng.randint(0, len(resumed) // 2)
        state = json.loads(json.dumps(resumed.state(step)))  # Later, 0 would be the next epoch.
        steps = read(resumed)
        assert len(resumed) == len(steps)
        left = [row for key, row in sorted(expected.items()) if key not in given]
        assert sorted(flat(steps), key=lambda row: row["id"]) == left
        prices = pd.Series([row["price"] for row in expected.values()])
        described = {"count": len(prices), "nulls": 0, "min": prices.min(), "max": prices.max()}
        described |= {"mean": prices.mean(), "std": prices.std(ddof=0)}
        assert feed.summary("price") == {"price": pytest.approx(described)}
        counts = Counter(flat(row["past_price"] for row in expected.values()))
        assert feed.value_counts("past_price") == counts
        rest = steps[step:]
        given |= {row["id"] for row in flat(steps[:step])}
        for _ in range(2):
            shop.change()
