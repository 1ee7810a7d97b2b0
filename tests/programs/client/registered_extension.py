"""Registers Ray's tensor type, as Ray does, and prints a batch of it."""

import sys

import pyarrow as pa

import lancefeed


class RayTensor(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.list_(pa.int64()), "ray.data.arrow_tensor")

    def __arrow_ext_serialize__(self):
        return b"[2, 3]"

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, metadata):
        return cls()


pa.register_extension_type(RayTensor())
feed = lancefeed.Feed(sys.argv[1], columns=["ray_tensor"], batch_size=2)
assert isinstance(feed.schema.types[0], RayTensor)
print(next(iter(feed))["ray_tensor"].tolist())
