"""Images, and sounds and videos made with PyAV."""

import io
from fractions import Fraction

import av
import numpy as np
from PIL import Image


def tone(rate, seconds, hertz=440):
    return (0.4 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)).astype("f4")


def m4a(samples, rate, format="mp4", codec="aac"):
    file = io.BytesIO()
    with av.open(file, "w", format) as container:
        stream = container.add_stream(codec, rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


def video(milliseconds, format="mp4", codec="libx264", rotation=0, noise=0, size=(64, 48), **more):
    """Frame n has the grey 4n % 256 but for its left quarter, which is red."""
    file, rng = io.BytesIO(), np.random.default_rng(0)
    options = {"x264-params": "keyint=12:scenecut=0:bframes=3:b-adapt=0", "crf": "12"}
    with av.open(file, "w", format) as container:
        stream = container.add_stream(codec, 25, options if codec == "libx264" else {"crf": "8"})
        stream.width, stream.height = size
        stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        if rotation or more.get("hflip"):
            stream.set_display_rotation(rotation, hflip=more.get("hflip", False))
        stream.codec_context.sample_aspect_ratio = Fraction(more.get("pixel_width", 1))
        if format == "avi":
            stream.time_base = stream.codec_context.time_base = Fraction(1, 25)
            stream.codec_context.max_b_frames, stream.codec_context.qmax = 2, 3
        if late := more.get("sound_from"):
            sound = container.add_stream("pcm_s16le", 1000, layout="mono")
            frame = av.AudioFrame.from_ndarray(np.full((1, 500), 1 << 14, np.int16), "s16", "mono")
            frame.rate, frame.pts, frame.time_base = 1000, late, Fraction(1, 1000)
            container.mux([*sound.encode(frame), *sound.encode()])
        for number, time in enumerate(milliseconds):
            pixels = np.full((size[1], size[0], 3), 4 * number % 256, np.uint8)
            pixels += rng.integers(0, noise + 1, pixels.shape, np.uint8)
            pixels[:, : size[0] // 4] = 255, 0, 0
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def square(grey, side=4):
    Image.new("L", (side, side), grey).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
