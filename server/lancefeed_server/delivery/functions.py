"""How a query's functions are laid over its rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lancefeed_core.media import DECODE_IMAGE, DECODE_VIDEO
from lancefeed_server.storage.blobs import Blobs, is_blob
from lancefeed_server.storage.plan import Plan
from lancefeed_server.transforms import registry
from lancefeed_server.transforms.calls import Call, Pick, Work

_ONLY_FOR_CROPS: dict[str, Any] = {"size": [1, 1], "crop": None, "flip": False, "view": None}
_ONLY_FOR_CROPS |= {"on_error": "raise"}
_ONLY_FOR_CROPS |= {"scale": [1, 1], "ratio": [1, 1], "center_fraction": 1, "boxes": None}


def reading_ranges(works: Sequence[Work], plan: Plan) -> tuple[list[Work], dict[str, str]]:
    """Has `decode_video` open blobs itself. It gives, for each such column, the stored one."""
    result, by_range, untouched = [], {}, dict(plan.query.outputs)
    for work in works:
        if isinstance(work, Call) and work.registered.name == DECODE_VIDEO:
            output = untouched.get(column := work.arguments["column"])
            path = output.path if output else ()
            if len(path) == 1 and is_blob(plan.snapshot.storage_schema.field(path[0])):
                by_range[column], blobs = path[0], Blobs.of(plan.snapshot, path[0])
                work = replace(work, arguments=work.arguments | {"blobs": blobs})
        used = list(untouched)  # a user's function may return any column
        if isinstance(work, Call) and work.registered.built_in_as:
            used = work.inputs or []
        untouched = {name: each for name, each in untouched.items() if name not in used}
        result.append(work)
    return result, by_range


def steady_first(works: Sequence[Work]) -> tuple[list[Work], list[Work]]:
    """The work that is the same in every epoch, and so can be kept; and the rest."""
    steady: list[Work] = []
    rest: list[Work] = []
    for work in works:
        if not isinstance(work, Call):
            rest.append(work)
        elif work.registered.cache and all(isinstance(each, Pick) for each in rest):
            steady, rest = [*steady, *rest, work], []
        elif (
            work.registered.name == DECODE_IMAGE
            and work.arguments.get("shrink")
            and _may_pass(work, rest)
        ):
            column = work.arguments["column"]
            shrinking = work.arguments | _ONLY_FOR_CROPS
            steady.append(Call(registry.find(registry.SHRINK_IMAGE), shrinking, [column]))
            rest.append(replace(work, registered=registry.find(registry.CROP_IMAGE)))
        else:
            rest.append(work)
    return steady, rest


def _may_pass(call: Call, earlier: Sequence[Work]) -> bool:
    return all(
        isinstance(each, Call)
        and each.registered.built_in_as
        and call.arguments["column"] not in (each.inputs or ())
        for each in earlier
    )
