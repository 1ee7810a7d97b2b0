"""Prints how many rows the graph transport gives."""

import sys

import lancefeed

print(len(list(lancefeed.from_lance(sys.argv[1], transport="graph", timeout=1))))
