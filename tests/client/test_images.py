import io
import struct
from importlib.metadata import distribution

import lance
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image, ImageOps

import lancefeed
from support.arrays import elements
from support.processes import run_program
from support.tables import extension_field

Image.init()
# Importing scikit-learn for its photo would cost each of pytest's processes a second.
PHOTO = Image.open(distribution("scikit-learn").locate_file("sklearn/datasets/images/flower.jpg"))
PHOTO = Image.fromarray(np.asarray(PHOTO))  # without its metadata


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(PHOTO, "JPEG", exif=exif)


JPEG = saved(PHOTO, "JPEG", quality=90)
FORMS = {
    "jpeg": JPEG,
    "grey": saved(PHOTO.convert("L"), "JPEG"),
    "cmyk": saved(PHOTO.convert("CMYK"), "JPEG"),
    "progressive": saved(PHOTO, "JPEG", progressive=True),
    "turned": turned(),
    "alpha": saved(PHOTO.convert("RGBA"), "PNG"),
    "palette": saved(PHOTO.quantize(64), "PNG", transparency=0),
    "16-bit": saved(Image.fromarray(np.asarray(PHOTO.convert("L")).astype(np.uint16) * 257), "PNG"),
    **{
        kind.lower(): saved(PHOTO, kind, speed=10)
        for kind in ("WEBP", "BMP", "GIF", "TIFF", "AVIF")
        if kind in Image.SAVE
    },
}


def by_pillow(form, crop):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(FORMS[form])))
    image = (PHOTO.convert("L") if form == "16-bit" else image).convert("RGB")
    resize = ImageOps.fit if crop else Image.Image.resize
    return np.asarray(resize(image, (96, 64), Image.Resampling.BILINEAR)).astype(int)


@pytest.mark.parametrize("crop", ["center", None])
@pytest.mark.parametrize(("antialias", "tolerance"), [(False, 3), (True, 0.1)])
def test_every_form_is_close_to_pillow(feed, crop, antialias, tolerance):
    images = feed(pa.table({"image": list(FORMS.values())}))
    (batch,) = images.decode_image("image", (64, 96), crop=crop, antialias=antialias).batch(20)
    assert batch["image"].dtype == np.uint8 and batch["image"].shape == (len(FORMS), 64, 96, 3)
    errors = {
        f: np.abs(by_pillow(f, crop) - ours).mean()
        for f, ours in zip(FORMS, batch["image"], strict=True)
    }
    assert max(errors.values()) < tolerance, errors


def test_every_way_of_storing_gives_the_same_pixels(write, root):
    face = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    fields = [
        pa.field("binary", pa.binary()),
        lance.blob_field("blob"),
        extension_field("lance", pa.binary(), "lance.arrow.encoded_image"),
        pa.field("face", face),
    ]
    columns = [[JPEG], lance.blob_array([JPEG]), [JPEG], [{"bytes": JPEG, "path": "a.jpg"}]]
    feed = lancefeed.Feed(
        root / write(pa.table(columns, schema=pa.schema(fields)), data_storage_version="2.2")
    )
    for field in fields:
        feed = feed.decode_image(field.name, 32, crop="random", flip=True)
    (row,) = feed
    assert row["binary"].std() > 5 and all(
        np.array_equal(row["binary"], each) for each in row.values()
    )


def test_augmentation_is_part_of_the_pure_function(feed):
    rows = feed(pa.table({"image": [JPEG] * 40}))
    images = rows.decode_image("image", 16, crop="random", flip=True).batch(8)

    def pixels(chain):
        return np.concatenate([batch["image"] for batch in chain])

    first, second = pixels(images.epoch(0)), pixels(images.epoch(1))
    assert len({image.tobytes() for image in [*first, *second]}) == 80
    resumed = images.repeat().resume(images.repeat().state(6)).take(1).split(2, 1)
    assert np.array_equal(pixels(resumed), second[12:16])
    plain = pixels(rows.decode_image("image", 16).batch(1).take(1))[0]
    flipped = pixels(rows.decode_image("image", 16, flip=True).batch(40))
    mirrored = sum(np.array_equal(image, plain[:, ::-1]) for image in flipped)
    assert 8 < mirrored < 32 and mirrored + sum(np.array_equal(i, plain) for i in flipped) == 40


BAD = {
    "not a JPEG": {"bytes": b"junk"},
    "truncated": {"bytes": JPEG[: len(JPEG) // 2]},
    "is empty": {"bytes": b""},
    "is null": None,
    "stored as a path": {"path": "cat.jpg"},
    "more than 50,000,000 pixels": {"bytes": saved(Image.new("1", (8000, 8000)), "PNG")},
}


def test_a_bad_image_fails_its_own_step_or_is_masked(feed):
    values = [each for bad in BAD.values() for each in (bad, {"bytes": JPEG})]
    rows = feed(
        pa.table(
            {"image": pa.array(values, pa.struct({"bytes": pa.binary(), "path": pa.string()}))}
        )
    )
    iterator = iter(rows.decode_image("image", 8).batch(1))
    for number, reason in enumerate(BAD):
        with pytest.raises(ValueError, match=f"column 'image'.*{reason}.*_rowid {2 * number} "):
            next(iterator)
        assert next(iterator)["image"].any()
    (batch,) = rows.decode_image("image", 8, on_error="mask").batch(16, pad_remainder=True)
    assert batch["image_valid"].tolist() == [False, True] * 6 + [False] * 4
    assert batch["image"].any(axis=(1, 2, 3)).tolist() == batch["image_valid"].tolist()


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("imag", {}, "did you mean 'image'"),
        ("label", {}, "not encoded images"),
        ("image", {"crop": "centre"}, "crop is 'center', 'random', 'pad' or None"),
        ("image", {"flip": "no"}, "flip is True or False"),
        ("image", {"scale": (1, 0.5)}, "scale is"),
    ],
)
def test_a_mistake_raises_at_its_call(feed, column, options, message):
    with pytest.raises(ValueError, match=message):
        feed(pa.table({"image": [JPEG], "label": [1]})).decode_image(column, 8, **options)


def test_a_worker_without_the_extra_says_what_to_install(write, root):
    assert "lancefeed[images]" in run_program(
        "client/without_simplejpeg", root / write(pa.table({"image": [JPEG]}))
    )


def test_metadata_never_fails_pixels_that_decode(feed):
    def with_exif(block):
        return (
            JPEG[:2]
            + b"\xff\xe1"
            + (len(block) + 8).to_bytes(2, "big")
            + b"Exif\0\0"
            + block
            + JPEG[2:]
        )

    entry, altitude = "<HHII", struct.pack("<ii", -1, 0)
    turned_with_gps = (
        b"II*\0\x08\0\0\0\x02\0"
        + struct.pack(entry, 0x112, 3, 1, 6)
        + struct.pack(entry, 0x8825, 4, 1, 38)
    )
    turned_with_gps += bytes(4) + b"\x01\0" + struct.pack(entry, 6, 10, 1, 56) + bytes(4) + altitude
    files = [
        with_exif(turned_with_gps),
        with_exif(bytes(40)),
        saved(PHOTO, "PNG", icc_profile=bytes(2 << 20)),
    ]
    found = feed(pa.table({"image": files})).decode_image("image", (64, 96))
    for row, form in zip(found, ["turned", "jpeg", "jpeg"], strict=True):
        assert np.abs(row["image"] - by_pillow(form, "center")).mean() < 3


def test_views_are_independent(feed):
    rows = feed(pa.table({"a": [JPEG] * 4})).with_columns({"b": "a", "c": "a"}).batch(4)
    first = rows.decode_image("a", 8, crop="random")
    (views,) = first.decode_image("b", 8, crop="random", view=1).decode_image(
        "c", 8, crop="random", view=0
    )
    assert np.array_equal(views["a"], views["c"])
    assert all((a != b).any() for a, b in zip(views["a"], views["b"], strict=True))


@pytest.mark.parametrize("shrink", [None, 100])
def test_masks_and_boxes_follow_the_crop(feed, shrink):
    labels = np.zeros((300, 400), np.uint8)
    labels[60:200, 90:250] = 7
    palette = Image.fromarray(labels).convert("P")
    palette.putpalette([0] * 21 + [200, 30, 30])
    masks = [saved(palette, "PNG"), saved(Image.fromarray(labels * np.uint16(5000)), "PNG")] * 10
    boxes = [[[90, 60, 250, 200], [500, 0, 600, 10]]] * 20
    rows = feed(
        pa.table(
            {
                "image": [saved(Image.fromarray(labels * 36), "JPEG")] * 20,
                "mask": masks,
                "boxes": boxes,
            }
        )
    )
    options = {"crop": "random", "flip": True, "shrink": shrink}
    rows = rows.decode_image("image", (48, 64), mode="gray", boxes="boxes", **options)
    for number, row in enumerate(rows.decode_image("mask", (48, 64), mode="labels", **options)):
        assert set(np.unique(row["mask"])) <= {0, [7, 35_000][number % 2]}
        (x0, y0, x1, y1), outside = row["boxes"]
        y, x = np.mgrid[:48, :64] + 0.5
        for inside in (row["image"][..., 0] > 126, (x0 <= x) & (x < x1) & (y0 <= y) & (y < y1)):
            assert (inside == (row["mask"] > 0)).mean() > 0.95
        assert outside[0] == outside[2]


def test_a_rows_images_share_one_crop(feed):
    options = {"size": 8, "crop": "random", "flip": True}
    single = feed(pa.table({"image": [JPEG] * 3})).batch(3)
    (expected,) = single.decode_image("image", **options)
    (listed,) = (
        feed(pa.table({"image": [[JPEG] * 2, [], [JPEG]]}))
        .decode_image("image", **options)
        .batch(3)
    )
    assert np.array_equal(listed["image"].values, expected["image"][[0, 0, 2]])
    assert listed["image"].row_splits.tolist() == [0, 2, 2, 3]
    (frames,) = single.with_context({"image": [-1, 0]}).decode_image("image", **options)
    assert np.array_equal(frames["image"], np.stack([expected["image"]] * 2, 1))


def test_a_cache_keeps_the_shrunk_pixels_and_changes_none(write, root, start_worker, tmp_path):
    files = [*FORMS.values(), b"junk", *(JPEG + bytes([n]) for n in range(30))]
    name, worker = (
        write(pa.table({"image": files, "id": range(len(files))})),
        start_worker("--cache-dir", tmp_path),
    )
    cached, plain = (
        lancefeed.Feed(f"{place}/{name}").with_columns({"b": "image"})
        for place in (worker.url, root)
    )

    def chain(rows, size, on_error="mask"):
        options = {"crop": "random", "flip": True, "shrink": 64, "on_error": on_error}
        views = rows.decode_image("image", size, view=0, **options).decode_image(
            "b", size, view=1, **options
        )
        return views.shuffle().batch(4)

    for epoch, size in enumerate([32, 32, 16]):
        before = worker.metric("function_seconds_total", function="lancefeed.shrink_image")
        assert elements(chain(cached, size).epoch(epoch)) == elements(
            chain(plain, size).epoch(epoch)
        )
        cached.explain()  # a plan brings the metrics up to date
        after = worker.metric("function_seconds_total", function="lancefeed.shrink_image")
        assert epoch == 2 or (after > before) == (epoch == 0)
    assert worker.metric("disk_cache_hit_bytes_total") > 2 * 30 * 2 * 64 * 64 * 3
    with pytest.raises(ValueError, match=f"decode_image.*not a JPEG.*_rowid {len(FORMS)} "):
        list(chain(cached, 8, "raise"))


@pytest.mark.parametrize("shrink", [None, 20])
def test_an_image_keeps_its_size_or_is_padded_and_boxes_and_masks_follow(feed, shrink):
    tall = np.zeros((80, 40), np.uint8)
    tall[20:60, :20] = 200
    files = [saved(Image.fromarray(each), "PNG") for each in (tall, tall.T)]
    boxes = [[[0, 20, 20, 60]], [[20, 0, 60, 20]], [[0, 0, 1, 1]]]
    rows = feed(pa.table({"image": [*files, b"?"], "mask": [*files, b"?"], "boxes": boxes}))
    options = {"flip": True, "shrink": shrink, "on_error": "mask"}
    for size, crop, shapes in [(None, "center", [(80, 40), (40, 80)]), (40, "pad", [(40, 40)] * 2)]:
        decoded = rows.decode_image("image", size, crop=crop, boxes="boxes", **options)
        decoded = decoded.decode_image("mask", size, crop=crop, mode="labels", **options)
        for epoch in range(3):
            (batch,) = elements(decoded.batch(3).epoch(epoch))
            assert batch["image_valid"] == [True, True, False] and not np.any(batch["image"][2])
            for at, shape in enumerate(shapes):
                image, mask = np.array(batch["image"][at]), np.array(batch["mask"][at])
                assert mask.shape == tuple(
                    side // (2 if shrink and not size else 1) for side in shape
                )
                down, across = np.nonzero(mask)
                assert batch["boxes"][at] == [
                    [across.min(), down.min(), across.max() + 1, down.max() + 1]
                ]
                assert ((image[..., 0] > 100) == (mask > 0)).all() and np.ptp(across) / np.ptp(
                    down
                ) != 1
    lists = feed(pa.table({"images": [[turned(), files[0]], []]})).decode_image("images", None)
    (batch,) = elements(lists.batch(2))
    assert [[np.shape(each) for each in row] for row in batch["images"]] == [
        [(640, 427, 3), (80, 40, 3)],
        [],
    ]
    with pytest.raises(ValueError, match="crop='random' needs a size"):
        rows.decode_image("image", None, crop="random")
