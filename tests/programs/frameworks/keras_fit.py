"""Fits on a Feed, a dataset and loaders, with KERAS_BACKEND. Prints the first two's batches."""

import json
import sys

import keras
import lance
import torch

import lancefeed
from support.keras_back_ends import fitted

feed = lancefeed.Feed(sys.argv[1]).shuffle(seed=1).batch(8).as_supervised("x", "id")
batches = (batch for batch in feed.repeat())
if keras.backend.backend() == "torch":
    batches = torch.utils.data.DataLoader(feed.repeat(3).to_torch(), batch_size=None)
from_feed = fitted(batches, epochs=3, steps_per_epoch=len(feed))
dataset = feed.to_tf()
from_dataset = fitted(dataset, dataset.keras_callback(), epochs=3, initial_epoch=1)


def plain(feed):
    return torch.utils.data.DataLoader(feed.to_torch(), batch_size=None)


for make in (lancefeed.Feed.to_dataloader, plain):
    assert fitted(make(feed), epochs=3) == from_feed
    assert fitted(make(feed), epochs=3, initial_epoch=1) == from_dataset
    assert (
        fitted(make(feed.repeat()), epochs=4, steps_per_epoch=3, initial_epoch=1) == from_feed[3:]
    )
path = sys.argv[2]
rows = lancefeed.Feed(sys.argv[1]).to_arrow().read_all()
for epochs in (1, 3):  # with an append between the two
    lance.write_dataset(rows, path + "/rows", mode="append" if epochs > 1 else "create")
    backup = keras.callbacks.BackupAndRestore(path + "/backup", delete_checkpoint=False)
    growing = lancefeed.Feed(path + "/rows").shuffle(seed=1).batch(8).as_supervised("x", "id")
    last = fitted(growing.to_dataloader(), backup, epochs=epochs)
assert last == from_dataset
print(json.dumps([from_feed, from_dataset]))
