"""Writing a video's results, a frame at a time, through FFmpeg's libraries."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fastsod.data.colour import CodePoints
from fastsod.data.photos import Photo
from fastsod.inference.results import SOFTWARE, Output, writing
from fastsod.inference.video_reading import BT_601, UNSPECIFIED, Clip, Frame
from fastsod.support.host import usable_cores

if TYPE_CHECKING:
    from av import VideoStream

KEPT_MATRICES = (1, 9)  # BT.709's and BT.2020's


def video_suffix(kind: str) -> str:
    return ".mov" if kind == "cutout" else ".mp4"  # H.264 has no transparency.


class VideoWriter(ExitStack):
    """The file appears only once it is whole."""

    def __init__(self, output: Output, clip: Clip) -> None:
        import av

        super().__init__()
        self.clip, self.keeps_alpha = clip, output.path.suffix == ".mov"
        self.stream: VideoStream | None = None
        self.durations: dict[int, int] = {}  # by time, of the frames that the encoder holds
        file = self.enter_context(writing(output))
        self.container = self.enter_context(av.open(file, "w", format=output.path.suffix[1:]))
        self.container.metadata["comment"] = SOFTWARE

    def _start(self, pixels: NDArray[np.uint8], source: Photo) -> "VideoStream":
        if self.keeps_alpha:
            options = {"compression_level": "1", "pred": "sub"}
            stream = self.container.add_stream("png", self.clip.rate, options)
        else:
            options = {"crf": "16", "preset": "veryfast"}
            stream = self.container.add_stream("libx264", self.clip.rate, options)
        codec, (height, width) = stream.codec_context, pixels.shape[:2]
        codec.thread_type, codec.thread_count = "AUTO", usable_cores()
        codec.height, codec.width, codec.time_base = height, width, self.clip.time_base
        # The usual format, which every player takes, needs even sides.
        colours = "yuv444p" if height % 2 or width % 2 else "yuv420p"
        codec.pix_fmt = "rgba" if self.keeps_alpha else colours
        # Whatever a player makes of the source's tags, or of their lack, it makes of these.
        if not self.keeps_alpha:
            is_kept = self.clip.matrix in (*KEPT_MATRICES, UNSPECIFIED)
            codec.colorspace = self.clip.matrix if is_kept else BT_601
        if pixels.ndim == 3 and isinstance(source.profile, CodePoints):
            codec.color_primaries, codec.color_trc = source.profile
        return stream

    def _mux(self, stream: "VideoStream", frame: object) -> None:
        for packet in stream.encode(frame):  # type: ignore[arg-type]
            packet.duration = self.durations.pop(packet.pts or 0, 0)
            self.container.mux(packet)

    def write(self, source: Frame, pixels: NDArray[np.uint8]) -> None:
        """`pixels` is the source's result: (H, W) grey, or (H, W, 3) RGB, or (H, W, 4) RGBA."""
        import av

        if pixels.shape[2:] == (4,) and not self.keeps_alpha:
            pixels = Photo.of(pixels).flattened()
        stream = self.stream = self.stream or self._start(pixels, source.photo)
        codec = stream.codec_context
        layout = "gray" if pixels.ndim == 2 else "rgb24" if pixels.shape[2] == 3 else "rgba"
        frame = av.VideoFrame.from_ndarray(pixels, format=layout)
        if codec.colorspace in KEPT_MATRICES:
            frame = frame.reformat(
                format=codec.pix_fmt, dst_colorspace=codec.colorspace, dst_color_range=1
            )
        frame.color_primaries, frame.color_trc = codec.color_primaries, codec.color_trc
        frame.pts, frame.time_base = source.time, self.clip.time_base
        self.durations[source.time] = source.duration
        self._mux(stream, frame)

    def finish(self) -> None:
        assert self.stream is not None
        self._mux(self.stream, None)
