"""What Hugging Face keeps in a schema: the names of a label's classes, and which are images."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

_KEY = b"huggingface"


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    with suppress(LookupError, TypeError):
        return {
            name: list(map(str, feature["names"]))
            for name, feature in _features(schema).items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    return {}


def image_features(schema: pa.Schema) -> list[str]:
    """Returns the columns that hold an image, or a list of them."""
    return [
        name for name, each in _features(schema).items() if '"_type": "Image"' in json.dumps(each)
    ]


def _features(schema: pa.Schema) -> dict[str, Any]:
    with suppress(ValueError, LookupError, TypeError):
        return dict(json.loads(schema.metadata[_KEY])["info"]["features"])
    return {}


def with_class_names(schema: pa.Schema, column: str, names: Sequence[str]) -> pa.Schema:
    features = {column: {"names": list(names), "_type": "ClassLabel"}}
    return schema.with_metadata({_KEY: json.dumps({"info": {"features": features}})})
