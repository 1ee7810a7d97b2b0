import io

import lance
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

import lancefeed
from support.processes import run_python
from support.tables import extension_field

PHOTO = Image.fromarray(load_sample_image("flower.jpg"))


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
    "webp": saved(PHOTO, "WEBP"),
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
    struct = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    fields = [
        pa.field("binary", pa.binary()),
        lance.blob_field("blob"),
        extension_field("lance", pa.binary(), "lance.arrow.encoded_image"),
        pa.field("face", struct),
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
        with pytest.raises(ValueError, match=f"row {2 * number}, column 'image'.*{reason}"):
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
        ("image", {"crop": "centre"}, "crop is 'center', 'random' or None"),
        ("image", {"flip": "no"}, "flip is True or False"),
        ("image", {"scale": (1, 0.5)}, "scale is"),
    ],
)
def test_a_mistake_raises_at_its_call(feed, column, options, message):
    with pytest.raises(ValueError, match=message):
        feed(pa.table({"image": [JPEG], "label": [1]})).decode_image(column, 8, **options)


def test_a_worker_without_the_extra_says_what_to_install(write, root):
    code = """
        import sys, lancefeed
        sys.modules["simplejpeg"] = None
        try:
            lancefeed.Feed(sys.argv[1]).decode_image("image", 8)
        except ValueError as error:
            print(error)
    """
    assert "lancefeed[images]" in run_python(code, root / write(pa.table({"image": [JPEG]})))
