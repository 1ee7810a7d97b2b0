"""Tokenises text on the worker, with GPT-2's tokenizer from Hugging Face.

This file is both the worker's module of transforms and the trainer. The text is Python's own help.
To pack text, tokenize it once with `lancefeed import --tokenize`, as language_model.py does.
"""

import functools
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import lance
import pyarrow as pa
from tokenizers import Tokenizer

import lancefeed
from local_worker import serving


@functools.cache
def tokenizer() -> Tokenizer:
    return Tokenizer.from_pretrained("openai-community/gpt2")


@lancefeed.transform(version=1, inputs=["text"])
def tokenize(batch, seeds):
    encoded = tokenizer().encode_batch(batch["text"].fill_null("").to_pylist())
    tokens = pa.array([each.ids for each in encoded], pa.list_(pa.int32()))
    return pa.record_batch({"tokens": tokens})


def paragraphs() -> list[str]:
    return [text for topic in topics.values() for text in topic.split("\n\n") if text.strip()]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        lance.write_dataset(pa.table({"text": paragraphs()}), Path(root, "help.lance"))
        with serving(root, "--transforms", "tokenizing") as url:
            feed = lancefeed.Feed(f"{url}/help").shuffle().transform("tokenize")
            batch = next(iter(feed.pad({"tokens": 12}, truncate=True).batch(3)))
    for tokens in batch["tokens"].tolist():
        print(tokens, repr(tokenizer().decode(tokens)))
