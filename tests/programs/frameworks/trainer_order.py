"""Checks the order and the form in which `lancefeed.Trainer` gives rows to a collator."""

import json
import sys

import pytest
import torch
import transformers

import lancefeed
from support.arrays import ids
from support.trainers import Model

rows, given = lancefeed.Feed(sys.argv[1]), []


def collate(batch):
    given.extend(batch)
    return {"id": torch.tensor([row["id"] for row in batch])}


def seen(feed, checkpoint=None, **options):
    options = {"max_steps": 4, "remove_unused_columns": False, "save_steps": 2} | options
    args = transformers.TrainingArguments(sys.argv[2], use_cpu=True, **options)
    lancefeed.Trainer(Model(found := []), args, collate, feed).train(checkpoint)
    return found


plain = rows.select(["id", "length"])
assert seen(rows, train_sampling_strategy="sequential") == ids(plain.batch(8))
assert given == rows.to_arrow().read_all().to_pylist() and given[1]["messages"][0]["role"] == "user"
assert seen(rows) == ids(plain.shuffle(seed=42).batch(8))
assert (
    seen(rows.repeat(), data_seed=3)
    == seen(rows.shuffle(seed=3))
    == ids(plain.shuffle(seed=3).batch(8))
)
mixed = [lancefeed.mix([each] * 2, [1, 1]) for each in (plain, plain.shuffle(seed=42))]
assert seen(mixed[0]) == ids(mixed[1].batch(8).take(4))
buckets = ids(plain.shuffle(seed=42).batch(8, bucket_by="length"))
assert seen(rows.repeat(), train_sampling_strategy="group_by_length") == buckets
assert seen(rows.batch(8, bucket_by="length")) == buckets
with pytest.raises(ValueError, match=r"write batch.8."):
    seen(rows.batch(4, bucket_by="length"))
with open(f"{sys.argv[2]}/checkpoint-2/lancefeed_state.json", "w") as file:
    json.dump(rows.batch(8).epoch(0).state(2) | {"format": 3}, file)
assert seen(rows, f"{sys.argv[2]}/checkpoint-2") == ids(plain.batch(8))[2:]
