"""All the kinds of stage, as states and requests hold them."""

from dataclasses import fields
from typing import Any

from google.protobuf import json_format

from lancefeed_core.order.anew import Anew
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.bucket import Bucket
from lancefeed_core.order.classed import Classed
from lancefeed_core.order.mix import Mix
from lancefeed_core.order.rebatch import Rebatch
from lancefeed_core.order.reorder import Reorder
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.resample import Resample
from lancefeed_core.order.schedule import Schedule
from lancefeed_core.order.sequel import Sequel
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.stage import Stage
from lancefeed_core.order.stored.lanes import Shuffle
from lancefeed_core.order.stored.spread import Spread
from lancefeed_core.order.stratified import Stratified
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_KINDS: dict[str, Any] = {
    kind.__name__.lower(): kind
    for kind in (
        *(Slice, Repeat, Sequel, Resample, Stratified, Reorder, Anew, Mix, Schedule),
        *(Batch, Bucket, Classed, Rebatch, Shuffle, Spread),
    )
}


def stage_to_dict(stage: Any) -> dict[str, dict]:
    values = {key: list(v) if isinstance(v, tuple) else v for key, v in _fields(stage).items()}
    if isinstance(stage, Sequel):
        values["legs"] = list(map(as_json, stage.parsed_legs))
        if not stage.class_starts:  # Stored fingerprints were made without these.
            del values["class_starts"], values["class_cycles"]
    if isinstance(stage, Resample) and not stage.shuffled_by:
        del values["shuffled_by"]  # Stored fingerprints were made without it.
    return {type(stage).__name__.lower(): values}


def stage_from_dict(stored: dict[str, dict]) -> Stage:
    ((kind, values),) = stored.items()
    if "legs" in values:
        values = values | {"legs": [from_json(leg, pb.Leg()) for leg in values["legs"]]}
    return _made(kind, values)


def stage_to_proto(stage: Any) -> pb.Stage:
    legs = {"legs": stage.parsed_legs} if isinstance(stage, Sequel) else {}
    message: dict[str, Any] = {type(stage).__name__.lower(): _fields(stage) | legs}
    return pb.Stage(**message)


def stage_from_proto(message: pb.Stage) -> Stage:
    kind = message.WhichOneof("kind")
    if kind not in _KINDS:
        raise ValueError("the order has a stage that this worker does not know")
    body = getattr(message, kind)
    if issubclass(_KINDS[kind], Mix) and not body.HasField("source"):
        raise ValueError("the mix stage names no source")
    present = (f for f in body.DESCRIPTOR.fields if not f.has_presence or body.HasField(f.name))
    return _made(kind, {field.name: getattr(body, field.name) for field in present})


def as_json(message: Any) -> dict[str, Any]:
    return json_format.MessageToDict(message, preserving_proto_field_name=True)


def from_json(stored: Any, message: Any) -> Any:
    try:
        return json_format.ParseDict(stored, message)
    except json_format.ParseError as error:
        raise ValueError(str(error)) from None


def _fields(stage: Any) -> dict[str, Any]:
    return {field.name: getattr(stage, field.name) for field in fields(stage)}


def _made(kind: str, values: dict[str, Any]) -> Stage:
    if "legs" in values:
        values["legs"] = [leg.SerializeToString(deterministic=True) for leg in values["legs"]]
    return _KINDS[kind](
        **{k: v if isinstance(v, int | str | None) else tuple(v) for k, v in values.items()}
    )
