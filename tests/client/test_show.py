"""`show` and `head --html`: a batch as one page."""

import base64
import io
import re
import wave
from html import unescape
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from PIL import Image

import lancefeed
from lancefeed._cli import main
from support.arrays import elements
from support.column_cases import CASES, table_of
from support.media import m4a, square, tone

HOSTILE = '</div><script>alert("x")</script><img src=//a>'


class Letters:
    def decode(self, ids, skip_special_tokens):
        return "".join(map(chr, ids))


def files_in(page, kind):
    return list(map(base64.b64decode, re.findall(rf'"data:{kind}/\w+;base64,([^"]*)"', page)))


def pictures(page):
    return [np.asarray(Image.open(io.BytesIO(each))) for each in files_in(page, "image")]


def test_it_shows_the_augmented_images_with_their_boxes_and_masks(feed):
    noise = np.random.default_rng(0).integers(0, 255, (40, 60, 3), np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "PNG")
    columns = {
        "image": [file.getvalue()] * 6,
        "mask": [square(3)] * 6,
        "boxes": [[[9, 9, 50, 30]]] * 6,
    }
    crop = {"crop": "random", "flip": True}
    rows = feed(pa.table(columns)).shuffle().decode_image("image", 16, boxes="boxes", **crop)
    batches = rows.batch(3).epoch(2)
    page, batch = (
        batches.as_supervised("image", "boxes").show(1)._repr_html_(),
        elements(batches)[1],
    )
    assert [each.tolist() for each in pictures(page)] == batch["image"]
    corners = re.findall(r'<rect x="(.*?)" y="(.*?)"', page)
    assert np.allclose(np.array(corners, float), np.array(batch["boxes"])[:, 0, :2], atol=1e-3)
    assert (
        list(map(int, re.findall(r"_rowid (\d+)", page)))
        == batches.origins(1)["_rowid"].to_pylist()
    )
    masked = rows.decode_image("mask", 16, mode="labels", **crop).select(
        {"x": "image", "y": "mask"}
    )
    image, mask = pictures(masked.epoch(2).show(3)._repr_html_())
    assert mask.any() and (image == np.array(batch["image"][0]) // 2 + mask // 2).all()
    assert elements(rows)[0] == elements(rows.epoch(0))[0]  # No pass has been counted.


def test_it_marks_trained_tokens_and_borders_and_text_stays_text(feed, tmp_path):
    tokens = [list(map(ord, text)) for text in ("Q:<b>", "Ask" + "!" * 9 + "ok")]
    labels = [[-100] * (len(each) - 2) + each[-2:] for each in tokens]
    table = pa.table({"input_ids": tokens, "labels": labels, "<i>": [HOSTILE] * 2})
    packs = feed(table).pack(["input_ids", "labels"], 24, whole=True, carry="<i>")
    lancefeed.mix({HOSTILE: packs}, [1]).show(tokenizer=Letters()).save(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    documents = re.findall(r'<div class="document.*?">(.*?)</div>', page)
    assert sorted(documents) == [
        'Ask!<span class="note">&times;9</span><mark>ok</mark>',
        "Q:&lt;<mark>b&gt;</mark>",
        "padding &times; 5",
    ]
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.feed(page)
    assert not tags & {"script", "img", "i"} and f"source {HOSTILE}, _rowid" in unescape(page)
    padded = feed(table).pad({"input_ids": 3}, truncate=True).batch(2).show()._repr_html_()
    assert '"document">65 115 107 </div>' in padded


def test_sounds_play_as_they_are_cut(feed):
    sounds = feed(pa.table({"audio": [m4a(tone(8000, 1), 8000)]}))
    cut = sounds.decode_audio("audio", 4000, seconds=0.5, start="random").epoch(0)
    with wave.open(io.BytesIO(*files_in(cut.show()._repr_html_(), "audio"))) as sound:
        samples = np.frombuffer(sound.readframes(9999), "<i2") / 32767
        assert sound.getframerate() == 4000 and np.allclose(
            samples, elements(cut)[0]["audio"], atol=1e-4
        )


def test_a_page_is_bounded(feed):
    noise = np.random.default_rng(0).integers(0, 255, (90, 90, 3), np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "PNG")
    rows = feed(pa.table({"images": [[file.getvalue()] * 20] * 40, "text": ["é" * 99_999] * 40}))
    page = rows.batch(40).show()._repr_html_()
    assert 7 << 20 < len(page.encode()) < 9 << 20 and re.search(r"the first \d\d of 40 rows", page)
    with pytest.raises(ValueError, match="not among the 1"):
        rows.batch(40).show(1)


def test_head_saves_a_page_of_any_columns_and_a_sheet_of_lists(write, root, tmp_path):
    def head(table, *flags):
        done = CliRunner().invoke(
            main, ["head", str(root / write(table, data_storage_version="2.2")), *map(str, flags)]
        )
        assert not done.exit_code, done.output
        return done.output

    table = pa.table({"images": [[square(9), square(7)], None, [square(5)]], "n": [1, None, 3]})
    assert "saved 3 images" in head(table, "--images", tmp_path / "sheet.png")
    head(table, "--html", tmp_path / "page.html")
    assert [each.max() for each in pictures((tmp_path / "page.html").read_text())] == [9, 7, 5]
    head(every := table_of(CASES), "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert page.count("<section>") == min(10, len(every))
