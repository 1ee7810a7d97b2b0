"""`decode_image`: columns of images, and the boxes that follow them."""

import json
import math
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.arrays import Indices, running_total
from lancefeed_core.columns.flatten import string_parts
from lancefeed_core.columns.schemas import ONE_SHAPE_KEY, Columns, is_list
from lancefeed_core.image_files import upright, upright_size
from lancefeed_core.media import SIDES, ImageSettings, nearest_sizes
from lancefeed_core.messages import quoted
from lancefeed_server.decoders import pixels
from lancefeed_server.decoders.crops import Box, Crop, crops_of
from lancefeed_server.decoders.decoder import Decoder, built_in
from lancefeed_server.decoders.encoded import Files, as_tensors, each_row, result
from lancefeed_server.functions.errors import RowError

# Before the pixels of a shrunk image: the upright image's width and height, and then their own.
# If it could not be decoded, these are 0 and the reason follows.
_HEADER = struct.Struct("<4I")
_SHAPES: dict[str, tuple[int, ...]] = {"rgb": (3,), "gray": (1,), "labels": ()}
# In place of what only the crop needs, so that runs with other crops share their shrunk images.
_NO_CROP: dict[str, Any] = {"size": [1, 1], "crop": None, "flip": False, "view": None}
_NO_CROP |= {"scale": [1, 1], "ratio": [1, 1], "center_fraction": 1}
_NO_CROP |= {"boxes": None, "sizes": None, "keeps_size": False, "on_error": "raise"}

Fill = Callable[[int, Crop, np.ndarray], Box]  # crops one of the column's images into an array
SizeOf = Callable[[int], pixels.Size]  # of one of them, upright. It raises if that is broken


class _ImageDecoder(Decoder):
    settings_type = ImageSettings

    def halves(self) -> tuple[Decoder, Decoder] | None:
        if not self.settings.shrink:
            return None
        shrinking = _ImageDecoder(built_in(shrink_image, cache=True), self.arguments | _NO_CROP)
        return shrinking, _ImageDecoder(built_in(crop_image), self.arguments)


def decoder(arguments: dict[str, Any]) -> Decoder:
    return _ImageDecoder(built_in(decode_image), arguments)


def decode_image(
    batch: pa.RecordBatch, seeds: np.ndarray, settings: ImageSettings
) -> pa.RecordBatch:
    files = Files(settings.column, _images(batch[settings.column]), "image")

    def fill(image: int, crop: Crop, out: np.ndarray) -> Box:
        if settings.shrink:
            return _crop_shrunk(*pixels.shrunk(files[image], settings), settings, crop, out)
        return pixels.cropped(files[image], settings, crop, out)

    def size_of(image: int) -> pixels.Size:
        size = upright_size(files[image])
        return size[::-1] if size else upright(files[image]).size  # That says what is wrong.

    return _decoded(batch, seeds, settings, fill, size_of)


def shrink_image(batch: pa.RecordBatch, _: np.ndarray, settings: ImageSettings) -> pa.RecordBatch:
    """Does the half of `decode_image` that is the same in every epoch."""
    images = _images(column := batch[settings.column])
    parts: list[bytes | memoryview] = []
    files = Files(settings.column, images, "image")
    for image in range(len(images)):
        try:
            small, size = pixels.shrunk(files[image], settings)
            parts += [_HEADER.pack(*size, *small.shape[1::-1]), small.ravel().data.cast("B")]
        except Exception as error:
            parts += [bytes(_HEADER.size), str(error).encode()]
    edges = running_total(np.array(list(map(len, parts)), np.int64))[::2].copy()
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(b"".join(parts))]
    values = pa.Array.from_buffers(pa.large_binary(), len(images), buffers)
    return pa.record_batch({settings.column: _as_rows(values, column)})


def crop_image(batch: pa.RecordBatch, seeds: np.ndarray, settings: ImageSettings) -> pa.RecordBatch:
    """Does the half of `decode_image` that follows `shrink_image`."""
    images = _images(batch[settings.column]).cast(pa.large_binary())
    edges, chunks = string_parts(pa.chunked_array([images]))

    def opened(image: int) -> tuple[Any, pixels.Size, pixels.Size]:
        data = chunks[0][edges[image] : edges[image + 1]]  # pyarrow's scalar would be a copy
        width, height, across, down = _HEADER.unpack_from(data)
        if not width:
            raise ValueError(bytes(data[_HEADER.size :]).decode())
        return data, (width, height), (across, down)

    def fill(image: int, crop: Crop, out: np.ndarray) -> Box:
        data, size, (across, down) = opened(image)
        small = np.frombuffer(data, out.dtype, offset=_HEADER.size).reshape(
            down, across, *out.shape[2:]
        )
        return _crop_shrunk(small, size, settings, crop, out)

    return _decoded(batch, seeds, settings, fill, lambda image: opened(image)[1])


def _crop_shrunk(
    small: np.ndarray, size: pixels.Size, settings: ImageSettings, crop: Crop, out: np.ndarray
) -> Box:
    left, top, right, bottom = pixels.crop_pixels(small, settings, crop, out)
    across, down = size[0] / small.shape[1], size[1] / small.shape[0]
    return left * across, top * down, right * across, bottom * down


def _decoded(
    batch: pa.RecordBatch, seeds: np.ndarray, settings: ImageSettings, fill: Fill, size_of: SizeOf
) -> pa.RecordBatch:
    """Decodes and crops the images of a batch. All the images of a row get its crop."""
    column, crops = batch[settings.column], _crops(batch, seeds, settings)
    edges, shown = running_total(_counts(column)).tolist(), np.zeros((len(batch), 4))
    sizes = np.array([crop.settings.size for crop in crops], np.int64).reshape(-1, 2)
    channels = _SHAPES[settings.mode]
    image_sizes = np.repeat(sizes, _counts(column), 0).tolist()
    if settings.keeps_size:
        image_sizes = [_own_size(size_of, image, settings) for image in range(edges[-1])]
    if settings.crop == "pad":
        fill = partial(_fill_and_pad, fill, size_of)
    shapes = [(*size, *channels) for size in image_sizes]
    starts = running_total(np.array(list(map(math.prod, shapes)), np.int64))
    values = np.empty(starts[-1], np.int32 if settings.mode == "labels" else np.uint8)

    def decode(row: int) -> None:
        for image in range(edges[row], edges[row + 1]):
            if settings.keeps_size:
                sizes[row] = pixels.shrunk_size(settings, size_of(image))[::-1]
            out = own = values[starts[image] : starts[image + 1]].reshape(shapes[image])
            if settings.mode == "gray":
                out = np.empty((*own.shape[:2], 3), np.uint8)
            shown[row] = fill(image, crops[row], out)
            if crops[row].is_flipped:
                cv2.flip(out, 1, out)
            if out is not own:
                own[..., 0] = cv2.cvtColor(out, cv2.COLOR_RGB2GRAY)

    is_valid = each_row(settings, len(batch), decode, Exception)  # decoders raise all kinds
    for row in np.flatnonzero(~is_valid):
        values[starts[edges[row]] : starts[edges[row + 1]]] = shown[row] = 0
    if is_ragged := bool(settings.sizes or settings.keeps_size):
        images = _of_any_shape(values, starts, shapes, channels)
    else:
        images = as_tensors(values.reshape(edges[-1], *settings.size, *channels))
    columns = {settings.column: _as_rows(images, column)}
    if settings.boxes:
        is_flipped = np.array([crop.is_flipped for crop in crops], bool)
        columns[settings.boxes] = _moved(batch[settings.boxes], shown, is_flipped, sizes, settings)
    found = result(settings, columns, is_valid)
    return _marked(found, channels, bool(settings.sizes)) if is_ragged else found


def _own_size(size_of: SizeOf, image: int, settings: ImageSettings) -> tuple[int, int]:
    """Gives its height and width. A broken image has no pixels, and is reported with its row."""
    try:
        return pixels.shrunk_size(settings, size_of(image))[::-1]
    except Exception:
        return 0, 0


def _fill_and_pad(fill: Fill, size_of: SizeOf, image: int, crop: Crop, out: np.ndarray) -> Box:
    """Fits the whole image into the middle. The box that it gives reaches past the image."""
    (width, height), (down, across) = size_of(image), out.shape[:2]
    scale = min(across / width, down / height)
    fitted = np.empty(
        (max(1, round(height * scale)), max(1, round(width * scale)), *out.shape[2:]), out.dtype
    )
    fill(image, crop, fitted)
    rows, columns = fitted.shape[:2]
    top, left = (down - rows) // 2, (across - columns) // 2
    out[:] = 0
    out[top : top + rows, left : left + columns] = fitted
    x, y = width / columns, height / rows
    return -left * x, -top * y, (across - left) * x, (down - top) * y


def _crops(batch: pa.RecordBatch, seeds: np.ndarray, settings: ImageSettings) -> list[Crop]:
    crops = crops_of(settings, seeds, settings.view)
    if not settings.sizes:
        return crops
    if is_list(batch[settings.column].type):
        raise ValueError("a list of sizes is for one image in each row, not for lists of them")
    nearest = nearest_sizes(settings.sizes, *(batch[name] for name in SIDES)).tolist()
    sized = {index: settings.at(settings.sizes[index]) for index in {*nearest}}
    return [Crop(sized[index], crop.draws) for index, crop in zip(nearest, crops, strict=True)]


def _of_any_shape(
    values: np.ndarray, starts: Indices, shapes: list[tuple[int, ...]], channels: tuple[int, ...]
) -> pa.Array:
    data = pa.ListArray.from_arrays(starts.astype(np.int32), values)
    shape = pa.array(shapes, pa.list_(pa.int32(), 2 + len(channels)))
    return pa.StructArray.from_arrays([data, shape], ["data", "shape"])


def _marked(
    batch: pa.RecordBatch, channels: tuple[int, ...], has_one_shape: bool
) -> pa.RecordBatch:
    """Marks its first column as Arrow's tensors of variable shape.

    pyarrow has no class for them.
    """
    metadata = {
        b"ARROW:extension:name": b"arrow.variable_shape_tensor",
        b"ARROW:extension:metadata": json.dumps({"uniform_shape": [None, None, *channels]}),
        **({ONE_SHAPE_KEY: b"true"} if has_one_shape else {}),
    }
    field = batch.field(0)
    if is_list(field.type):
        item = field.type.value_field.with_metadata(metadata)
        is_fixed = pa.types.is_fixed_size_list(field.type)
        field = field.with_type(
            pa.list_(item, field.type.list_size) if is_fixed else pa.large_list(item)
        )
    else:
        field = field.with_metadata(metadata)
    return Columns.of(batch.schema.set(0, field)).to_typed(batch)


def _images(column: pa.Array) -> pa.Array:
    return column.flatten() if is_list(column.type) else column


def _counts(column: pa.Array) -> np.ndarray:
    if is_list(column.type):
        return pc.list_value_length(column).fill_null(0).to_numpy()
    return np.ones(len(column), np.int64)


def _as_rows(items: pa.Array, like: pa.Array) -> pa.Array:
    """Arranges the images as one for each row, or in the rows' lists."""
    if not is_list(like.type):
        return items
    if pa.types.is_fixed_size_list(like.type):
        if like.null_count:
            raise RowError(like.is_null().index(True).as_py(), "its list is null")
        return pa.FixedSizeListArray.from_arrays(items, like.type.list_size)
    return pa.LargeListArray.from_arrays(running_total(_counts(like)), items)


def _moved(
    column: pa.Array,
    shown: np.ndarray,
    is_flipped: np.ndarray,
    sizes: Indices,
    settings: ImageSettings,
) -> pa.Array:
    """Moves the boxes into the output's pixels.

    A row has a list of boxes, or one box. Those of an image that failed have no area.
    """
    column = getattr(column, "storage", column)
    is_nested = is_list(column.type) and is_list(column.type.value_type)
    boxes = column.flatten() if is_nested else column
    kind = boxes.type.value_type if is_list(boxes.type) else pa.null()
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        raise ValueError(
            f"boxes: column {quoted(str(settings.boxes))} is {column.type}, not [x0, y0, x1, y1]"
        )
    rows = np.repeat(np.arange(len(column)), _counts(column) if is_nested else 1)
    if len(wrong := rows[_counts(boxes) != 4]):
        raise RowError(
            wrong[0], f"a box in column {quoted(str(settings.boxes))} is not [x0, y0, x1, y1]"
        )
    corners = boxes.flatten().to_numpy(zero_copy_only=False).astype(np.float64).reshape(-1, 2, 2)
    origin, size = shown[rows, None, :2], sizes[rows, None, ::-1]
    extent = shown[rows, None, 2:] - origin
    corners = np.clip((corners - origin) * size / np.where(extent > 0, extent, np.inf), 0, size)
    flips = is_flipped[rows]
    corners[flips, :, 0] = size[flips, :, 0] - corners[flips, ::-1, 0]
    moved = pa.FixedSizeListArray.from_arrays(corners.astype(np.float32).reshape(-1), 4)
    return _as_rows(moved, column) if is_nested else moved
