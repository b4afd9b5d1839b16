"""Short clips for tests."""

from fractions import Fraction

import av
import numpy as np


def encode(path, frames, codec, pix_fmt="yuv420p", sound_seconds=0, options=None, **settings):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, 25)
        height, width, _ = frames[0].shape
        for name, value in dict(settings, height=height, width=width, pix_fmt=pix_fmt).items():
            setattr(stream.codec_context, name, value)
        sound = container.add_stream("mp2", 44100) if sound_seconds else None
        for pixels in frames:
            layout = "rgba" if pixels.shape[2] == 4 else "rgb24"
            frame = av.VideoFrame.from_ndarray(pixels, layout)
            if "colorspace" in settings:
                frame = frame.reformat(format=pix_fmt, dst_colorspace=settings["colorspace"])
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if sound:
            silence = np.zeros((1, 44100 * sound_seconds), np.int16)
            samples = av.AudioFrame.from_ndarray(silence, "s16", "mono")
            samples.sample_rate, samples.pts = 44100, 0
            container.mux([*sound.encode(samples), *sound.encode()])


def decode(path):
    with av.open(path) as container:
        return list(container.decode(video=0))


def write_video(path, frames, times, rotation=0, aspect=1, mirror=False):
    with av.open(path, "w") as container:
        stream = container.add_stream("png", 10)
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = *frames[0].shape[:2], "rgb24"
        codec.sample_aspect_ratio = Fraction(aspect)
        stream.set_display_rotation(rotation, hflip=mirror)
        for pixels, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = time
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
