"""Reading and writing video, a frame at a time, through FFmpeg's libraries."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsod.data import images
from fastsod.errors import InputError
from fastsod.files import replacing

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".wmv")
SIGNATURE = {"comment": "fastsod"}
FALLBACK_RATE = 25
BT_601 = 6  # FFmpeg's number for the matrix that it converts RGB with


def video_suffix(kind: str) -> str:
    return ".mov" if kind == "cutout" else ".mp4"  # H.264 has no transparency.


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import av

    try:
        # As a file, so that FFmpeg reads no protocol or pattern into its name.
        with path.open("rb") as file, av.open(file, "r") as container:
            if not container.streams.video:
                raise InputError(f"{path} holds no video")
            yield container
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"cannot read {path} as a video ({error.strerror})") from error


def is_our_video(path: Path) -> bool:
    with suppress(InputError), _opened(path) as container:
        return bool(SIGNATURE.items() <= container.metadata.items())
    return False


class Clip(NamedTuple):
    size: images.Size
    frame_count: int  # 0 if the header does not say
    rate: Fraction
    time_base: Fraction


def read_clip(path: Path) -> Clip:
    with _opened(path) as container:
        stream = container.streams.video[0]
        if (codec := stream.codec_context) is None:
            raise InputError(f"{path} is in a codec that FFmpeg cannot decode")
        width = round(codec.width * (stream.sample_aspect_ratio or 1))  # with square pixels
        if max(width, codec.width) * codec.height > images.MAX_PIXELS:
            raise images.too_large(path)
        rate = Fraction(stream.guessed_rate or FALLBACK_RATE)
        return Clip((codec.height, width), stream.frames, rate, stream.time_base)


def read_frames(path: Path, clip: Clip) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Each frame's time in `clip.time_base`, and its RGB pixels as a player shows them."""
    with _opened(path) as container:
        time, step = None, max(1, round(1 / (clip.rate * clip.time_base)))
        for frame in container.decode(video=0):
            is_in_order = frame.pts is not None and (time is None or frame.pts > time)
            time = frame.pts if is_in_order else 0 if time is None else time + step
            pixels = frame.to_ndarray(format="rgb24", height=clip.size[0], width=clip.size[1])
            yield time, np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))
        if time is None:
            raise InputError(f"{path} has no frames")


class VideoWriter(ExitStack):
    """The file appears only once it is whole."""

    def __init__(self, path: Path, clip: Clip) -> None:
        import av

        super().__init__()
        self.clip, self.stream = clip, None
        file = self.enter_context(replacing(path))
        self.container: Any = self.enter_context(av.open(file, "w", format=path.suffix[1:]))
        self.container.metadata.update(SIGNATURE)

    def _start(self, height: int, width: int, channels: int = 1) -> Any:
        name, options = "libx264", {"crf": "16", "preset": "veryfast"}
        if channels == 4:
            name, options = "png", {"compression_level": "1", "pred": "sub"}
        stream = self.container.add_stream(name, self.clip.rate, options)
        # The usual format, which every player takes, needs even sides.
        colours = "yuv444p" if height % 2 or width % 2 else "yuv420p"
        codec = stream.codec_context
        codec.thread_type = "AUTO"
        codec.height, codec.width, codec.time_base = height, width, self.clip.time_base
        codec.pix_fmt = "rgba" if channels == 4 else colours
        if channels < 4:  # Untagged, large frames would be shown with HD's matrix.
            codec.colorspace = BT_601
        return stream

    def write(self, time: int, pixels: NDArray[np.uint8]) -> None:
        import av

        stream = self.stream = self.stream or self._start(*pixels.shape)
        layout = "gray" if pixels.ndim == 2 else "rgb24" if pixels.shape[2] == 3 else "rgba"
        frame = av.VideoFrame.from_ndarray(pixels, format=layout)
        frame.pts, frame.time_base = time, self.clip.time_base
        self.container.mux(stream.encode(frame))

    def finish(self) -> None:
        assert self.stream is not None
        self.container.mux(self.stream.encode())
