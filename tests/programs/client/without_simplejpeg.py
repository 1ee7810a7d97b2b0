"""Prints what `decode_image` says where the images extra is not installed."""

import sys

import lancefeed

sys.modules["simplejpeg"] = None
try:
    lancefeed.Feed(sys.argv[1]).decode_image("image", 8)
except ValueError as error:
    print(error)
