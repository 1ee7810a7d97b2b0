"""The decoders' calls."""

import json
from collections.abc import Callable
from typing import Any

from lancefeed._chain.chain import Chain
from lancefeed_core.media import DECODE_IMAGE, Settings
from lancefeed_core.query.select import meaning_of
from lancefeed_core.query.transform import Transform

_LATER_ARGUMENTS = {"view", "mode", "boxes", "shrink"}


def decoded(chain: Chain, settings: Settings, warn: Callable[[str], None] | None = None) -> Chain:
    call, arguments = f"{settings.name.removeprefix('lancefeed.')}()", settings.arguments
    later = sorted(_LATER_ARGUMENTS & arguments.keys())
    if later or settings.name != DECODE_IMAGE:
        chain.require("media", f"{later[0]}= in {call}" if later else call)
    if warn and _has_twin(chain, arguments):
        warn(
            "two decode_image() calls on copies of one column get the same crop and flip. For "
            "independent ones, pass view=0 and view=1. To keep them alike, pass view=0 to both"
        )
    return chain.transform(settings.name, arguments, call)


def _has_twin(chain: Chain, arguments: dict[str, Any]) -> bool:
    clauses = chain.tables[0].clauses
    earlier = (
        (json.loads(each.arguments), clauses[:at])
        for at, each in enumerate(clauses)
        if isinstance(each, Transform) and each.name == DECODE_IMAGE
    )
    own = meaning_of(arguments["column"], clauses)
    return _is_random_by_default(arguments) and any(
        _is_random_by_default(other) and meaning_of(other["column"], before) == own
        for other, before in earlier
    )


def _is_random_by_default(arguments: dict[str, Any]) -> bool:
    return "view" not in arguments and (arguments["crop"] == "random" or arguments["flip"])
