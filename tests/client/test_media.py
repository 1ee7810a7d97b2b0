"""Sound and video on the workers."""

import io

import lance
import numpy as np
import psutil
import pyarrow as pa
import pytest
import soundfile
from click.testing import CliRunner

import lancefeed
from lancefeed._cli import main
from support.media import m4a, tone, video
from support.sources import put

STEADY = list(range(0, 2400, 40))


def saved(samples, rate, *form):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=form[0], subtype=form[1])
    return file.getvalue()


FORMS = [
    ("WAV", "PCM_16"),
    ("WAV", "PCM_U8"),
    ("WAV", "PCM_24"),
    ("WAV", "FLOAT"),
    ("FLAC", "PCM_16"),
]
FORMS += [("MP3", "MPEG_LAYER_III"), ("OGG", "VORBIS"), ("OGG", "OPUS")]


def test_every_format_agrees_with_libsndfile_and_is_resampled_without_aliases(feed):
    left, right = tone(48_000, 1), tone(48_000, 1, 9000)
    files = [saved(np.stack([left, right], 1), 48_000, *form) for form in FORMS]
    files += [saved(np.stack([left, right] * n, 1), 48_000, "OGG", "VORBIS") for n in (4, 5)]
    rows = feed(pa.table({"a": [{"bytes": each, "path": None} for each in files]}))
    for file, row in zip(files, rows.decode_audio("a", 48_000), strict=True):
        theirs = soundfile.read(io.BytesIO(file))[0].mean(axis=1)
        assert row["a"].dtype == np.float32 and np.abs(row["a"] - theirs).mean() < 2e-3
    for row in rows.decode_audio("a", 16_000):  # at which 9 kHz cannot be heard
        assert np.abs(row["a"] - tone(16_000, 1) / 2)[200:-200].mean() < 0.01
    (row,) = feed(pa.table({"a": [m4a(tone(44_100, 1), 44_100)]})).decode_audio(
        "a", 8000, seconds=1
    )
    assert np.abs(row["a"] - tone(8000, 1))[200:-200].mean() < 0.01


def test_a_sound_is_cut_or_padded(feed):
    ramp = np.arange(2000, dtype="f4") / 4000
    rows = feed(
        pa.table(
            {"a": [saved(ramp[:n], 1000, "WAV", "FLOAT") for n in (2000, 300)], "at": [1.25, 0.1]}
        )
    )

    def clips(start, epoch=0):
        (batch,) = rows.decode_audio("a", 1000, seconds=0.5, start=start).batch(2).epoch(epoch)
        assert not batch["a"][1, batch["a_length"][1] :].any()
        return np.round(batch["a"][:, 0] * 4000).tolist(), batch["a_length"].tolist()

    assert clips("first") == ([0, 0], [500, 300]) and clips("center") == ([750, 0], [500, 300])
    assert clips("at") == ([1250, 100], [500, 200])
    assert clips("random") == clips("random") != clips("random", 1)


@pytest.mark.parametrize("rate", [44_100, 22_051])
def test_a_clip_is_a_slice_of_the_whole_sound(feed, rate):
    noise, files = np.random.default_rng(0).uniform(-0.5, 0.5, (4 * rate, 2)), []
    for format in ("WAV", "FLAC", "MP3") if rate == 44_100 else ("WAV", "FLAC"):
        soundfile.write(file := io.BytesIO(), noise, rate, format=format)
        files.append(file.getvalue())
    starts = [0.001, 1.2345, 2.9, 3.95]
    rows = feed(pa.table({"a": files * 4, "at": np.repeat(starts, len(files))}))
    clips = rows.decode_audio("a", 16_000, seconds=0.5, start="at")
    for whole, clip in zip(rows.decode_audio("a", 16_000), clips, strict=True):
        wanted = whole["a"][round(clip["at"] * 16_000) :][:8000]
        np.testing.assert_allclose(clip["a"][: clip["a_length"]], wanted, atol=1e-4)


def numbers(clip):
    return np.round(clip[:, 2:-2, -4:].mean(axis=(1, 2, 3)) / 4).astype(int).tolist()


VIDEOS = {
    "b-frames": (STEADY, {}),
    "variable rate": (np.cumsum([0, *[20, 20, 140, 40, 300, 20] * 6]).tolist(), {}),
    "late start": ([5000 + time for time in STEADY], {"format": "matroska"}),
    "transport stream": ([1400 + time for time in STEADY], {"format": "mpegts"}),
    "vp9": (STEADY, {"format": "webm", "codec": "libvpx-vp9"}),
    "short": (STEADY[:9], {}),
}


@pytest.mark.parametrize("kind", VIDEOS)
def test_frames_are_chosen_by_their_timestamps(feed, kind):
    times, options = VIDEOS[kind]
    starts = [0, 0.13] if kind == "short" else [0, 0.13, 0.47, 0.48, 1.9]
    rows = feed(pa.table({"v": [video(times, **options)] * len(starts), "at": starts}))
    for fps in (25, 2):
        for row in rows.decode_video("v", (24, 32), 8, fps=fps, start="at"):
            wanted = times[0] + 1000 * (row["at"] + np.arange(8) / fps) + 0.5
            assert numbers(row["v"]) == (np.searchsorted(times, wanted) - 1).tolist()
    if kind not in ("short", "variable rate"):
        assert numbers(next(iter(rows.decode_video("v", (24, 32), 4)))["v"]) == [7, 22, 37, 52]


def test_a_clip_is_upright_and_has_one_crop(feed):
    (row,) = feed(pa.table({"v": [video(STEADY[:5], rotation=90)]})).decode_video("v", (32, 24), 2)
    assert (row["v"][:, -6:, :, 0] > 200).all() and (row["v"][:, :20, :, 0] < 50).all()
    rows = feed(pa.table({"v": [video(STEADY)] * 12}))
    (batch,) = rows.decode_video(
        "v", 16, 3, fps=25, start="random", crop="random", flip=True
    ).batch(12)
    is_red = batch["v"][..., 0].astype(int) - batch["v"][..., 1] > 128
    assert (is_red == is_red[:, :1]).mean() > 0.99 and len({each.tobytes() for each in is_red}) > 3


def test_only_the_clips_part_of_a_blob_is_read(tmp_path, start_worker):
    put(tmp_path / "clips/a/1.mp4", data := video(range(0, 24_000, 40), noise=60, size=(160, 120)))
    put(tmp_path / "sounds/1.flac", saved(tone(8000, 1.5), 8000, "FLAC", "PCM_16"))
    for name, seconds, fact in [
        ("clips", 24, "fps of 1: min 25"),
        ("sounds", 1.5, "sample rate of 1: min 8000"),
    ]:
        table = str(tmp_path / f"{name}.lance")
        assert (
            CliRunner()
            .invoke(main, ["import", str(tmp_path / name), table, "--processes=1"])
            .exit_code
            == 0
        )
        assert lance.dataset(table).to_table()["seconds"].to_pylist() == [
            pytest.approx(seconds, abs=0.05)
        ]
        assert fact in CliRunner().invoke(main, ["describe", table, "--stats"]).output
    local, served = (
        lancefeed.Feed(f"{place}/clips.lance").decode_video("video", 8, 4, fps=10, start="center")
        for place in (tmp_path, start_worker(root=tmp_path).url)
    )
    (expected,), before = served, psutil.Process().io_counters().read_chars
    (row,) = local
    assert psutil.Process().io_counters().read_chars - before < len(data) / 4
    assert row["video"].any() and np.array_equal(row["video"], expected["video"])


def test_a_bad_file_fails_its_step_and_opens_nothing(feed, tmp_path):
    other = put(tmp_path / "other.mp4", good := video(STEADY[:5]))
    lists = [
        f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{other}\n#EXT-X-ENDLIST\n",
        f"ffconcat version 1.0\nfile {other}\n",
    ]
    bad = [*(text.encode() for text in lists), good[:-300], None, m4a(tone(8000, 1), 8000)]
    bad.append(video([0, 1000, 90_000_000], "matroska"))
    rows = feed(pa.table({"v": [*bad, good]}))
    steps = iter(rows.decode_video("v", 8, 2))
    for number, reason in enumerate([*["known format"] * 2, "", "null", "no video", "24 hours"]):
        with pytest.raises(ValueError, match=f"column 'v'.*{reason}.*_rowid {number} "):
            next(steps)
    assert next(steps)["v"].any()
    (batch,) = rows.decode_audio("v", 8000, on_error="mask").batch(7)
    assert batch["v_valid"].tolist() == [False] * 4 + [True, False, False]


def test_batches_of_similar_seconds(feed):
    seconds = np.random.default_rng(0).permutation(64) / 100
    batches = feed(pa.table({"seconds": seconds})).batch(8, bucket_by="seconds")
    assert [round(float(np.ptp(batch["seconds"])), 2) for batch in batches] == [0.07] * 8


def middle_greys(clip):
    return np.round(clip[:, 4, -2, 0] / 4).astype(int).tolist()


@pytest.mark.parametrize(
    ("format", "codec"),
    [("avi", "libx264"), ("avi", "mpeg4"), ("flv", "libx264"), ("mpegts", "libx264")],
)
def test_every_container_gives_the_frames_that_are_on_show(feed, format, codec):
    firsts = [0, 1, 10, 11, 12, 13, 23, 37, 56]
    file = video(STEADY, format, codec)
    rows = feed(pa.table({"v": [file] * len(firsts), "at": [n / 25 for n in firsts]}))
    clips = [middle_greys(row["v"]) for row in rows.decode_video("v", 8, 4, fps=25, start="at")]
    assert clips == [list(range(n, n + 4)) for n in firsts]
    assert middle_greys(next(iter(rows.decode_video("v", 8, 4)))["v"]) == [7, 22, 37, 52]


def test_a_video_is_shown_as_a_player_shows_it(feed):
    forms = [{"hflip": True}, {"hflip": True, "rotation": 90}, {"hflip": True, "rotation": 180}]
    files = [video(STEADY[:2], size=(64, 64), **form) for form in forms]
    plain, *others = (
        row["v"][0, ..., 0] > 128
        for row in feed(pa.table({"v": [video(STEADY[:2], size=(64, 64)), *files]})).decode_video(
            "v", 8, 1
        )
    )
    for found, form in zip(others, forms, strict=True):  # it is turned, and then flipped
        assert np.array_equal(found, np.rot90(plain, form.get("rotation", 0) // 90)[:, ::-1])
    wide = feed(pa.table({"v": [video(STEADY[:2], size=(64, 64), pixel_width=2)]}))
    assert next(iter(wide.decode_video("v", 8, 1)))["v"].max() < 128  # the red is beside the crop
    uneven = feed(pa.table({"v": [video([0, 40, 80, 120, 3000, 3040])], "at": [3.01]}))
    assert middle_greys(next(iter(uneven.decode_video("v", 8, 1, fps=25, start="at")))["v"]) == [4]


def test_sound_that_starts_late_stays_in_step_with_the_frames(feed):
    rows = feed(pa.table({"a": [video(STEADY, "matroska", sound_from=700)], "at": [0.5]}))
    (row,) = rows.decode_audio("a", 1000, seconds=0.4, start="at")
    assert row["a"].tolist() == [0] * 200 + [0.5] * 200


def test_an_mp3_outlasts_what_is_not_sound_in_it(feed):
    mp3 = saved(tone(16_000, 2), 16_000, "MP3", "MPEG_LAYER_III")
    tag, middle = b"ID3\x03\0\0\0\0\x02\0" + bytes(256), len(mp3) // 2
    files = [mp3 + b"APETAGEX" + bytes(500), mp3[:middle] + b"\xff" * 40 + mp3[middle + 40 :]]
    files += [mp3 + tag + mp3, saved(tone(16_000, 2), 16_000, "NIST", "PCM_16")]
    found = [
        len(row["a"]) / 16_000 for row in feed(pa.table({"a": files})).decode_audio("a", 16_000)
    ]
    assert found == pytest.approx([2, 2, 4, 2], abs=0.2)


def test_import_tells_the_seconds_of_sounds_in_any_container(tmp_path):
    counts = range(16_000, 20_000, 100)
    for count in counts:
        put(tmp_path / f"in/{count}.ogg", saved(tone(16_000, 2)[:count], 16_000, "OGG", "VORBIS"))
    put(tmp_path / "in/a.sph", saved(tone(8000, 1), 8000, "NIST", "PCM_16"))
    put(tmp_path / "in/b.webm", m4a(tone(48_000, 1), 48_000, "webm", "libopus"))
    put(tmp_path / "clips/a.MTS", video(STEADY, "mpegts"))
    for name, expected in {"in": [n / 16_000 for n in counts] + [1, 1], "clips": [2.4]}.items():
        folder = str(tmp_path / name)
        assert (
            not CliRunner()
            .invoke(main, ["import", folder, folder + ".lance", "--processes=1"])
            .exit_code
        )
        found = lance.dataset(folder + ".lance").to_table(columns=["seconds"])[0].to_pylist()
        assert found == pytest.approx(expected, abs=0.07)
