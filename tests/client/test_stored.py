"""Stored states go on as they did, in their own epoch and the next. Never rewrite the files."""

import json

import pytest

from support import stored
from support.arrays import elements
from support.stored import STORED

CHAINS = {
    3: stored.windowed_chains,
    4: lambda: stored.format_4_chains() | stored.placed_chains(),
    5: lambda: stored.drawn_chains() | stored.joined_chains(),
}


@pytest.mark.parametrize(
    ("format", "name"), [(format, name) for format, chains in CHAINS.items() for name in chains()]
)
def test_a_state_goes_on_in_the_order_that_it_had(format, name):
    saved = json.loads((STORED / f"format{format}/{name}.json").read_text())
    resumed = CHAINS[format]()[name].resume(saved["state"])
    again = CHAINS[format]()[name].resume(json.loads(json.dumps(resumed.state(0))))
    for expected in (saved["rest"], saved["next"]):
        for feed in (resumed, again):
            found = elements(feed)
            assert found[:: 1 + len(found) // 8] == expected
