"""Sounds and videos, made with PyAV."""

import io
from fractions import Fraction

import av
import numpy as np


def tone(rate, seconds, hertz=440):
    return (0.4 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)).astype("f4")


def m4a(samples, rate):
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("aac", rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


def video(milliseconds, format="mp4", codec="libx264", rotation=0, noise=0, size=(64, 48)):
    """Frame n has the grey 4n % 256 but for its left quarter, which is red."""
    file, rng = io.BytesIO(), np.random.default_rng(0)
    options = {"x264-params": "keyint=12:scenecut=0:bframes=3:b-adapt=0", "crf": "12"}
    with av.open(file, "w", format) as container:
        stream = container.add_stream(codec, 25, options if codec == "libx264" else {"crf": "8"})
        stream.width, stream.height = size
        stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for number, time in enumerate(milliseconds):
            pixels = np.full((size[1], size[0], 3), 4 * number % 256, np.uint8)
            pixels += rng.integers(0, noise + 1, pixels.shape, np.uint8)
            pixels[:, : size[0] // 4] = 255, 0, 0
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()
