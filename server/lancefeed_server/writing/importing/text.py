"""`--tokenize`."""

import json
import os
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from lancefeed_core.arrays import running_total
from lancefeed_core.columns.schemas import LENGTH_OF_KEY
from lancefeed_core.messages import quoted
from lancefeed_server.needs import needing

NAMES = ("tokens", "tokens_length")
TOKENIZER_KEY = b"lancefeed:tokenizer"
_TEXTS_BYTES = 1 << 20  # at once. Their encodings take many times as much


def fields(name: str, identity: str) -> tuple[pa.Field, pa.Field]:
    """Returns the fields of some tokens and of their lengths."""
    about = {LENGTH_OF_KEY: name, TOKENIZER_KEY: identity}
    return pa.field(name, pa.list_(pa.int32())), pa.field(
        f"{name}_length", pa.int32(), metadata=about
    )


@lru_cache(1)
def identity(tokenizer: str, template: str = "") -> str:
    """Hashes a tokenizer by its words and their numbers, which every release of the library writes
    alike."""
    found = json.loads(tokenizer)
    words = found["model"].get("vocab") or {}
    numbered = words if isinstance(words, dict) else {w: at for at, (w, _) in enumerate(words)}
    numbered |= {each["content"]: each["id"] for each in found.get("added_tokens") or ()}
    return xxhash.xxh3_64_hexdigest(json.dumps([numbered, template], sort_keys=True).encode())


def definition(name: str) -> str:
    """Loads a tokenizer as JSON, so that every process has the very same one."""
    kind = needing("tokenizers", "text", "--tokenize").Tokenizer
    file = os.path.join(name, "tokenizer.json") if os.path.isdir(name) else name
    try:
        return (
            kind.from_file(file) if os.path.isfile(file) else kind.from_pretrained(name)
        ).to_str()
    except Exception as error:  # the library raises no narrower kind
        raise ValueError(
            f"the tokenizer {quoted(name)} is neither a tokenizer.json nor a model that could be "
            f"fetched from Hugging Face: {error}"
        ) from None


def tokens_of(texts: pa.Array, tokenizer: str) -> list[pa.Array]:
    """Builds the two columns that `fields` describes. A null has null tokens, and a length of 0."""
    loaded, filled = _loaded(tokenizer), texts.cast(pa.large_string()).fill_null("")
    count = max(1, _TEXTS_BYTES * len(texts) // max(1, filled.nbytes))
    ids: list[np.ndarray] = []
    for first in range(0, len(texts), count):
        some = filled[first : first + count].to_pylist()
        if hasattr(loaded, "encode_batch_fast"):  # before 1.0, which transformers still wants
            ids += [
                np.array(each.ids, np.int32)
                for each in loaded.encode_batch_fast(some, add_special_tokens=False)
            ]
        else:
            encoded = loaded.encode_batch(
                some, add_special_tokens=False, padding=None, truncation=None
            )
            ids += [np.from_dlpack(each.ids_dlpack) for each in encoded]
    lengths = np.fromiter(map(len, ids), np.int32, len(ids))
    values = np.concatenate([np.zeros(0, np.int32), *ids], dtype=np.int32)
    offsets = running_total(lengths).astype(np.int32)
    return [pa.ListArray.from_arrays(offsets, values, mask=texts.is_null()), pa.array(lengths)]


@lru_cache(1)
def _loaded(tokenizer: str) -> Any:
    loaded = needing("tokenizers", "text", "--tokenize").Tokenizer.from_str(tokenizer)
    if hasattr(loaded, "compile"):
        return loaded.compile()
    loaded.no_padding()
    loaded.no_truncation()
    return loaded
