"""Random training programs. One that is stopped and restarted must equal one that never was."""

import json
import random
from dataclasses import dataclass
from itertools import islice

import lancefeed
from support.arrays import flat, ids, plain

EPOCHS, ROWS, BATCH = 4, 24, 4
CHAINS = {
    "plain": lambda rows: rows,
    "shuffled": lambda rows: rows.shuffle(seed=1),
    "drawn": lambda rows: rows.resample("0.5 + id % 2").shuffle(seed=2),
    "held out": lambda rows: rows.shuffle(seed=3).skip(4),
}
# What people do beside their loop, on one host.
GLANCES = {
    "nothing": lambda feed, own: None,
    "peek": lambda feed, own: next(iter(own), None),
    "peek at the whole": lambda feed, own: next(iter(feed), None),
    "preview": lambda feed, own: list(feed.take(2)),
    "other columns": lambda feed, own: next(iter(feed.select({"key": "id"})), None),
    "length": lambda feed, own: len(own),
}


class Stopped(Exception):
    pass


@dataclass
class Program:
    uri: str
    chain: str
    states_epochs: bool
    splits_in_loop: bool
    saves_by: str  # "iterator", "step" or "loader"
    break_at: int | None
    glances: dict  # by (epoch, step), where step 0 is before the epoch's loop

    @classmethod
    def random(cls, uri, rng, ways):
        places = [(rng.randrange(EPOCHS), rng.randrange(5)) for _ in range(rng.randrange(5))]
        return cls(
            uri,
            rng.choice(list(CHAINS)),
            states_epochs=rng.random() < 0.5,
            splits_in_loop=rng.random() < 0.5,
            saves_by=rng.choice(ways),
            break_at=rng.choice([None, None, None, 3]),
            glances={place: rng.choice(list(GLANCES)) for place in places},
        )

    def batches(self):
        return CHAINS[self.chain](lancefeed.Feed(self.uri, columns="id")).batch(BATCH)

    def unbroken(self):
        return [ids(self.batches().epoch(epoch))[: self.break_at] for epoch in range(EPOCHS)]

    def run(self, hosts, host, saved, stop, convert):
        """Gives this host's batches, and the state that it has saved at (epoch, step)."""
        feed, seen = convert(self.batches()), []
        feed = feed if self.saves_by == "loader" else feed.resume(saved)
        own = self._own(feed, hosts, host)
        if saved and self.saves_by == "loader":
            own.load_state_dict(saved)
        first, skipped = (saved["epoch"], saved["step"]) if saved else (0, 0)
        if self.saves_by == "loader" and not self.states_epochs and skipped == len(own):
            first, skipped = first + 1, 0  # A loader that is not told gives no empty pass.
        try:
            for epoch in range(first, EPOCHS):
                if self.splits_in_loop and self.saves_by != "loader":
                    own = self._own(feed, hosts, host)
                self._epoch(feed, own, epoch, skipped * (epoch == first), host, stop, seen)
        except Stopped as stopped:
            return seen, json.loads(json.dumps(stopped.args[0]))
        return seen, None

    def _own(self, feed, hosts, host):
        own = feed.split(hosts, host) if hosts > 1 else feed
        return own.to_dataloader() if self.saves_by == "loader" else own

    def _epoch(self, feed, own, epoch, skipped, host, stop, seen):
        def at(step):
            is_loaders_own_peek = self.saves_by == "loader" and not step  # It counts as a step.
            if host == 0 and not (is_loaders_own_peek and stop == (epoch, 0)):
                GLANCES[self.glances.get((epoch, skipped + step), "nothing")](feed, own)
            if stop == (epoch, skipped + step):
                raise Stopped(state(step))

        def state(step):
            if self.saves_by == "loader":
                return own.state_dict()
            return batches.state() if self.saves_by == "iterator" and step else feed.state(step)

        if self.states_epochs and self.saves_by == "loader":
            own.set_epoch(epoch)
        at(0)
        is_stated = self.states_epochs and self.saves_by != "loader"
        with iter(own.epoch(epoch) if is_stated else own) as batches:
            left = None if self.break_at is None else self.break_at - skipped
            for step, batch in enumerate(islice(batches, left), 1):
                seen.append(plain(batch)["id"])
                at(step)


def check_program(uri, seed, ways=("iterator", "step"), convert=lambda feed: feed):
    """Gives whether the program was refused, which must name the remedy."""
    rng = random.Random(seed)
    program = Program.random(uri, rng, ways)
    epochs = program.unbroken()
    steps = len(epochs[0])
    last = steps - 2 if program.break_at else steps  # One more step would look like a peek.
    stop = rng.randrange(EPOCHS), rng.choice([0, 1, last, rng.randint(0, last)])
    if program.saves_by == "loader" and program.break_at and not program.states_epochs:
        stop = stop[0], max(1, stop[1])  # After a `break`, a loader's state is where it stopped.
    found, saved = [], None
    try:
        for own_stop in (stop, None):
            hosts = rng.choice([1, 2])
            runs = [program.run(hosts, host, saved, own_stop, convert) for host in range(hosts)]
            found += map(flat, zip(*(seen for seen, _ in runs), strict=True))
            saved = runs[0][1]
            assert all(state == saved for _, state in runs), (seed, program, stop)
    except ValueError as error:
        # Before any pass, a preview looks just like a loop over a `take`.
        has_only_previewed = stop == (0, 0) and program.glances.get(stop) == "preview"
        may_be_refused = has_only_previewed or not program.states_epochs
        assert "epoch(" in str(error) and may_be_refused, (seed, program, stop, error)
        return True
    assert found == flat(epochs), (seed, program, stop)
    return False
