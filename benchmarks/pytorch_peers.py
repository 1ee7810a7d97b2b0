"""The loaders that PyTorch's users run. Each line of input is a call, as in mosaic.py."""

import itertools
import random
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import av
import numpy as np
import psutil
import soundfile
import soxr
import torch
from av.video.reformatter import VideoReformatter
from torchvision.io import decode_jpeg
from torchvision.transforms import v2

from benchmarks.remote import answer_calls

SIZE, RATE, SECONDS, FRAMES, FPS = 224, 16_000, 5, 8, 4
IMAGES, SOUNDS, CLIPS = 64, 32, 4  # in a batch
_CROP = v2.RandomResizedCrop(SIZE, antialias=False)


class _Files(torch.utils.data.Dataset):
    def __init__(self, folder: str, load: Callable) -> None:
        self.paths, self.load = sorted(Path(folder).iterdir()), load

    def __getitem__(self, index: int):
        return self.load(self.paths[index % len(self.paths)])


def _loader(folder: str, load: Callable, batch: int, workers: int = 2) -> Iterable:
    files = _Files(folder, load)
    order = (random.randrange(len(files.paths)) for _ in itertools.count())
    return torch.utils.data.DataLoader(
        files, batch, sampler=order, num_workers=workers, multiprocessing_context="fork"
    )


def _cropped(jpeg: bytes) -> torch.Tensor:
    return _CROP(decode_jpeg(torch.frombuffer(bytearray(jpeg), dtype=torch.uint8)))


def torchvision_images(folder: str, workers: int) -> Iterable:
    return _loader(folder, lambda path: _cropped(path.read_bytes()), IMAGES, workers)


def litdata_images(folder: str, workers: int) -> Iterable:
    import litdata

    if not Path(chunks := f"{folder}.litdata").exists():
        paths = sorted(Path(folder).iterdir())
        litdata.optimize(Path.read_bytes, paths, chunks, chunk_bytes="64MB", start_method="fork")
    rows = litdata.StreamingDataset(chunks, shuffle=True, transform=_cropped)
    options = {"num_workers": workers, "multiprocessing_context": "fork"}
    while True:
        yield from litdata.StreamingDataLoader(rows, batch_size=IMAGES, **options)


def spdl_images(folder: str, codec: str) -> Iterable:
    import cv2
    import simplejpeg
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    def box(height: int, width: int) -> tuple[int, int, int, int]:
        while True:
            area, ratio = random.uniform(0.08, 1) * height * width, random.uniform(3 / 4, 4 / 3)
            high, wide = int((area / ratio) ** 0.5), int((area * ratio) ** 0.5)
            if high <= height and wide <= width:
                return random.randint(0, height - high), random.randint(0, width - wide), high, wide

    def by_ffmpeg(path: Path) -> np.ndarray:
        top, left, high, wide = box(*simplejpeg.decode_jpeg_header(data := path.read_bytes())[:2])
        steps = f"crop={wide}:{high}:{left}:{top},scale={SIZE}:{SIZE}:flags=bilinear,format=rgb24"
        return spdl.io.to_numpy(spdl.io.load_image(data, filter_desc=steps))

    def by_turbo(path: Path) -> np.ndarray:
        image = simplejpeg.decode_jpeg(path.read_bytes(), "RGB", True, True)
        top, left, high, wide = box(*image.shape[:2])
        return cv2.resize(image[top : top + high, left : left + wide], (SIZE, SIZE))

    cv2.setNumThreads(0)
    paths = sorted(Path(folder).iterdir())
    load = by_ffmpeg if codec == "ffmpeg" else by_turbo
    steps = PipelineBuilder().add_source(random.choices(paths, k=IMAGES) for _ in itertools.count())
    # A task for each batch is faster here than one for each image.
    steps = steps.pipe(lambda batch: np.stack(list(map(load, batch))), concurrency=3)
    pipeline = steps.add_sink(3).build(num_threads=3)
    with pipeline.auto_stop():
        yield from pipeline


def sounds(folder: str, codec: str) -> Iterable:
    def by_soundfile(path: Path) -> np.ndarray:
        with soundfile.SoundFile(path) as file:
            rate = file.samplerate
            file.seek(random.randrange(file.frames - SECONDS * rate))
            return soxr.resample(file.read(SECONDS * rate, "float32"), rate, RATE)

    def by_torchcodec(path: Path) -> torch.Tensor:
        from torchcodec.decoders import AudioDecoder

        decoder = AudioDecoder(path, sample_rate=RATE)
        start = random.uniform(0, decoder.metadata.duration_seconds - SECONDS - 0.1)
        samples = decoder.get_samples_played_in_range(start, start + SECONDS + 0.01)
        return samples.data[0, : SECONDS * RATE]

    return _loader(folder, by_soundfile if codec == "soundfile" else by_torchcodec, SOUNDS)


def videos(folder: str, codec: str) -> Iterable:
    def times(seconds: float) -> list[float]:
        return (random.uniform(0, seconds - FRAMES / FPS) + np.arange(FRAMES) / FPS).tolist()

    def by_pyav(path: Path) -> np.ndarray:
        with av.open(path) as container:
            stream, clip = container.streams.video[0], []
            stream.thread_count, scaler, painter = 1, VideoReformatter(), VideoReformatter()
            wanted, wide = times(container.duration / 1e6), SIZE * stream.width // stream.height
            container.seek(int(wanted[0] / stream.time_base), stream=stream)
            for frame in container.decode(stream):
                if frame.time >= wanted[len(clip)]:
                    small = scaler.reformat(frame, wide, SIZE, threads=1)
                    pixels = painter.reformat(small, format="rgb24", threads=1).to_ndarray()
                    clip.append(pixels[:, (wide - SIZE) // 2 :][:, :SIZE])
                if len(clip) == FRAMES:
                    return np.stack(clip)

    def by_torchcodec(path: Path) -> torch.Tensor:
        from torchcodec.decoders import VideoDecoder

        decoder = VideoDecoder(path, seek_mode="approximate", num_ffmpeg_threads=1)
        frames = decoder.get_frames_played_at(times(decoder.metadata.duration_seconds)).data
        square = v2.functional.center_crop(frames, min(frames.shape[2:]))
        return v2.functional.resize(square, SIZE, antialias=False)

    return _loader(folder, by_pyav if codec == "PyAV" else by_torchcodec, CLIPS)


def rate(loader: str, folder: str, way: object, warm_up: float, seconds: float) -> list[float]:
    """Rows a second, and CPU-seconds a row in this process and its children."""
    batches, own = iter(globals()[loader](folder, way)), psutil.Process()

    def clocks() -> np.ndarray:
        cpu = sum(sum(each.cpu_times()[:4]) for each in [own, *own.children(recursive=True)])
        return np.array([time.perf_counter(), cpu])

    def rows_within(duration: float) -> int:
        until, rows = time.perf_counter() + duration, 0
        while time.perf_counter() < until:
            rows += len(next(batches))
        return rows

    next(batches)
    rows_within(warm_up)
    before, rows = clocks(), rows_within(seconds)
    wall, cpu = clocks() - before
    return [rows / wall, cpu / rows]


if __name__ == "__main__":
    torch.set_num_threads(1)
    answer_calls(globals())
