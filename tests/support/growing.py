"""A table that changes, beside a plain record of the rows that it has."""

import lance
import pyarrow as pa

import lancefeed


def row(key):
    tokens = [1000 * key + at + 3 for at in range(key * 7 % 10)]
    return {"id": key, "group": "abc"[key * key % 7 % 3], "score": key % 5, "tokens": tokens}


class Growing:
    def __init__(self, path, rows=60, uri=None, is_stable=True):
        self.path, self.uri, self.rows, self._next = path, uri or path, {}, 0
        self.append(rows, mode="create", enable_stable_row_ids=is_stable)

    @property
    def dataset(self):
        return lance.dataset(self.path)

    def feed(self, **options):
        return lancefeed.Feed(self.uri, **options)

    def append(self, count, mode="append", **options):
        new = {key: row(key) for key in range(self._next, self._next + count)}
        self.rows, self._next = self.rows | new, self._next + count
        table = pa.Table.from_pylist(list(new.values()), pa.Table.from_pylist([row(1)]).schema)
        lance.write_dataset(
            table, self.path, mode=mode, max_rows_per_file=max(25, count // 3), **options
        )

    def delete(self, every, phase=0):
        self.dataset.delete(f"id % {every} = {phase}")
        self.rows = {key: each for key, each in self.rows.items() if key % every != phase}

    def update(self, every):
        self.dataset.update({"score": "(score + 1) % 5"}, f"id % {every} = 1")
        for key in (key for key in self.rows if key % every == 1):
            self.rows[key] = self.rows[key] | {"score": (self.rows[key]["score"] + 1) % 5}

    def compact(self):
        self.dataset.optimize.compact_files()

    def change(self, rng):
        rng.choice(
            [
                lambda: self.append(rng.randint(1, 30)),
                lambda: self.delete(rng.randint(5, 11), rng.randrange(5)),
                lambda: self.update(rng.randint(3, 6)),
                self.compact,
            ]
        )()
