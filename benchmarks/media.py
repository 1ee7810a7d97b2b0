"""Random clips of sounds and videos, beside a PyTorch DataLoader over the same files."""

import io
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import av
import numpy as np
import soundfile
from PIL import Image

import lancefeed
from benchmarks import servers
from benchmarks.photos import jpegs
from benchmarks.timing import best_of_pytorch, interleaved, looping


def _sound(seed: int) -> bytes:
    """Twelve seconds of a wavering tone with noise, as FLAC at 44.1 kHz."""
    file, times = io.BytesIO(), np.arange(12 * 44_100) / 44_100
    noise = np.random.default_rng(seed).normal(0, 0.01, len(times))
    soundfile.write(file, 0.3 * np.sin(900 * times + np.sin(times)) + noise, 44_100, format="FLAC")
    return file.getvalue()


def _video(jpeg: bytes) -> bytes:
    """Ten seconds of a pan over a photograph, as H.264 at 640 by 360 with a key frame in 60."""
    file, picture = io.BytesIO(), np.asarray(Image.open(io.BytesIO(jpeg)).resize((1240, 660)))
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", 30, {"g": "60", "preset": "fast"})
        stream.width, stream.height = 640, 360
        for at in range(300):
            pixels = picture[at : at + 360, 2 * at : 2 * at + 640].copy()
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return file.getvalue()


def _write(folder: Path) -> None:
    sounds, videos = [_sound(seed) for seed in range(512)], list(map(_video, jpegs()[:2])) * 128
    for name, ending, files in [("sounds", "flac", sounds), ("videos", "mp4", videos)]:
        (folder / name).mkdir(parents=True)
        for number, file in enumerate(files):
            (folder / name / f"{number}.{ending}").write_bytes(file)
        paths = [folder / name, folder / f"{name}.lance"]
        subprocess.run([sys.executable, "-m", "lancefeed", "import", *paths], check=True)


def measure(folder: Path, repeats: int) -> dict:
    if not (folder := folder / "media").exists():
        _write(folder)
    with servers.worker(folder) as worker, servers.peer(".venv-peers", "pytorch_peers") as peer:
        sounds, videos = (
            lancefeed.Feed(f"grpc://{worker.address}/{name}.lance", columns=[column]).shuffle()
            for name, column in [("sounds", "audio"), ("videos", "video")]
        )
        feeds = {
            "sounds": sounds.decode_audio("audio", 16_000, seconds=5, start="random").batch(32),
            "videos": videos.decode_video("video", 224, 8, fps=4, start="random").batch(4),
        }
        codecs, results = {"sounds": "soundfile", "videos": "PyAV"}, {}
        for job, feed in feeds.items():
            runs = {"lancefeed": looping(feed.epoch(0).repeat, lambda b: len(b[min(b)]), worker)}
            for codec in (codecs[job], "torchcodec"):
                runs[f"DataLoader, {codec}"] = best_of_pytorch(peer, job, folder / job, [codec])
            results[job] = {name: asdict(rate) for name, rate in interleaved(runs, repeats).items()}
    return results
