"""Compares a loader's tensors with the Feed's arrays. Prints some types, and a row's shape."""

import sys
import warnings

import numpy as np
import torch

import lancefeed
from support.arrays import plain

warnings.filterwarnings("error", message=".*writable.*")
feed = lancefeed.Feed(sys.argv[1]).batch(2)
loader = torch.utils.data.DataLoader(feed.to_torch(), batch_size=None, num_workers=1)


batches = list(loader)
np.testing.assert_equal(list(map(plain, batches)), list(map(plain, feed)))
first = batches[0]
print(first["bfloat16"].dtype, first["uint64"].dtype, first["list"].values.dtype)
dataset = lancefeed.Feed(sys.argv[1]).shuffle().to_torch()
rows = list(dataset)
print(rows[0]["id"].shape, len(list(dataset)))
