"""Runs a function of its own on an embedded worker, and prints the rows and OpenCV's threads."""

import sys
from importlib import import_module

import cv2

import lancefeed

cv2.setNumThreads(3)
import_module("lancefeed_server.decoders.images")


@lancefeed.transform(version=1)
def own(batch, seeds):
    return batch.select(["id"])


print(len(list(lancefeed.Feed(sys.argv[1]).transform("own"))), cv2.getNumThreads())
