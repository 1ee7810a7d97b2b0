"""A part of a FLAC file has the samples of FFmpeg's own seek, so stored runs keep theirs."""

import io
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
import soundfile

from lancefeed_core.media import AudioSettings
from lancefeed_server.decoders import audio
from support.tiers import sized


def flac(subtype, channels, samples=110_250, silent=slice(0)):
    file, noise = io.BytesIO(), np.random.default_rng(0).uniform(-0.9, 0.9, (samples, channels))
    noise[silent] = 0
    soundfile.write(file, noise, 44_100, subtype, format="FLAC")
    return file.getvalue()


def decoded(files, rate, seconds):
    settings = AudioSettings("a", "mask", rate, seconds, "random" if seconds else "first")
    seeds = np.arange(len(files), dtype=np.uint64)
    return audio.decode_audio(pa.record_batch({"a": files}), seeds, settings)


def refuse(*_):
    raise audio.NotPlain


FORMS = [("PCM_S8", 1), ("PCM_16", 2), ("PCM_24", 3)]
CLIPS = [(44_100, 0.3), (16_000, 0.3), (16_000, None)]


@pytest.mark.parametrize(
    ("form", "clip"),
    sized([*zip(FORMS, CLIPS, strict=True)], long=[*product(FORMS, CLIPS)]),
    ids=str,
)
def test_whole_and_damaged_files(monkeypatch, form, clip):
    whole, (rate, seconds) = flac(*form), clip
    holed = whole[: len(whole) // 2] + bytes(900) + whole[len(whole) // 2 + 900 :]
    files = [whole] * 40 + [whole[: len(whole) // 2], whole[:60], holed, whole + b"TAG" * 40] * (
        1 if seconds else 4
    )
    with monkeypatch.context() as patched:
        patched.setattr(audio, "opened", refuse)
        assert all(decoded(files[:1], rate, seconds)["a_valid"].to_pylist())
    ours = decoded(files, rate, seconds)
    monkeypatch.setattr(audio._Flac, "__init__", refuse)
    theirs = decoded(files, rate, seconds)
    assert ours.drop_columns("a").equals(theirs.drop_columns("a"))
    assert np.array_equal(ours["a"].flatten(), theirs["a"].flatten())


@pytest.mark.parametrize(
    ("samples", "silent"),
    [(count, slice(0)) for count in [1, 4096, 8192, 8193, 4096 * 140 + 5]]
    + [(400_000, slice(300_000)), (400_000, slice(100_000, None))],
)
def test_the_last_block_numbers_of_two_bytes_and_uneven_bit_rates(monkeypatch, samples, silent):
    files = [flac("PCM_16", 1, samples, silent)] * 60
    with monkeypatch.context() as patched:
        patched.setattr(audio, "opened", refuse)
        ours = decoded(files, 16_000, 0.1)
    monkeypatch.setattr(audio._Flac, "__init__", refuse)
    assert all(ours["a_valid"].to_pylist()) and ours.equals(decoded(files, 16_000, 0.1))


@pytest.mark.parametrize("seconds", [None, 0.3])
def test_files_that_are_joined_end_to_end_are_refused(seconds):
    first = flac("PCM_16", 1)
    files = [first + flac("PCM_16", 1, silent=slice(None))] * 20 + [first]
    assert decoded(files, 44_100, seconds)["a_valid"].to_pylist() == [False] * 20 + [True]
    settings = AudioSettings("a", "raise", 44_100, seconds, "first")
    with pytest.raises(ValueError, match="joined end to end"):
        audio.decode_audio(pa.record_batch({"a": files[:1]}), np.zeros(1, np.uint64), settings)
