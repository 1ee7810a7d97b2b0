"""The names of a label's classes, kept in a schema as Hugging Face keeps them."""

import json
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

_KEY = b"huggingface"


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        features = json.loads(schema.metadata[_KEY])["info"]["features"]
        return {
            name: list(map(str, feature["names"]))
            for name, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    return {}


def with_class_names(schema: pa.Schema, column: str, names: Sequence[str]) -> pa.Schema:
    features = {column: {"names": list(names), "_type": "ClassLabel"}}
    return schema.with_metadata({_KEY: json.dumps({"info": {"features": features}})})
