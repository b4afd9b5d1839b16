"""Writing a video's results, a frame at a time, through FFmpeg's libraries."""

import math
from contextlib import ExitStack
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import NDArray

from fastsod.data.colour import CodePoints
from fastsod.data.listing import VIDEO_SUFFIXES, has_suffix
from fastsod.data.photos import Photo
from fastsod.inference.results import SOFTWARE, Output, writing
from fastsod.inference.video_reading import BT_601, UNSPECIFIED, Clip, Frame
from fastsod.inference.video_sound import SoundTrack
from fastsod.support.host import usable_cores

if TYPE_CHECKING:
    from av import VideoStream

KEPT_MATRICES = (1, 9)  # BT.709's and BT.2020's
ENCODERS = {
    "png": {"compression_level": "1", "pred": "sub"},
    "libx264": {"crf": "16", "preset": "veryfast"},
    "libvpx-vp9": {"crf": "22", "b": "0", "deadline": "realtime", "cpu-used": "7", "row-mt": "1"},
}


class VideoWriter(ExitStack):
    """The file appears only once it is whole."""

    def __init__(self, output: Output, clip: Clip) -> None:
        import av

        super().__init__()
        self.clip, self.format_name = clip, output.path.suffix[1:].lower()
        self.stream: VideoStream | None = None
        self.durations: dict[int, int] = {}  # by time, of the frames that the encoder holds
        file = self.enter_context(writing(output))
        self.container = self.enter_context(av.open(file, "w", format=self.format_name))
        self.container.metadata["comment"] = SOFTWARE
        self.source, self.may_be_clear = output.source, output.kind == "cutout"
        self.sound: SoundTrack | None = None

    def _start(self, pixels: NDArray[np.uint8], source: Photo) -> "VideoStream":
        is_clear = pixels.shape[2:] == (4,)
        name = "libvpx-vp9" if self.format_name == "webm" else "png" if is_clear else "libx264"
        stream = cast(
            "VideoStream", self.container.add_stream(name, self.clip.rate, {**ENCODERS[name]})
        )
        codec, (height, width) = stream.codec_context, pixels.shape[:2]
        codec.thread_type, codec.thread_count = "AUTO", usable_cores()
        codec.height, codec.width, codec.time_base = height, width, self.clip.time_base
        # The usual format, which every player takes, needs even sides.
        colours = "yuv444p" if height % 2 or width % 2 else "yuv420p"
        vp9 = "yuva420p" if is_clear else "yuv420p"
        codec.pix_fmt = {"png": "rgba", "libx264": colours, "libvpx-vp9": vp9}[name]
        # Whatever a player makes of the source's tags, or of their lack, it makes of these.
        if name != "png":
            is_kept = self.clip.matrix in (*KEPT_MATRICES, UNSPECIFIED)
            codec.colorspace = self.clip.matrix if is_kept else BT_601
        if pixels.ndim == 3 and isinstance(source.profile, CodePoints):
            codec.color_primaries, codec.color_trc = source.profile
        if has_suffix(self.source, VIDEO_SUFFIXES):
            self.sound = self.enter_context(
                SoundTrack(self.source, self.container, self.format_name)
            )
        return stream

    def _mux(self, stream: "VideoStream", frame: object) -> None:
        for packet in stream.encode(frame):  # type: ignore[arg-type]
            packet.duration = self.durations.pop(packet.pts or 0, 0)
            self.container.mux(packet)

    def write(self, source: Frame, pixels: NDArray[np.uint8]) -> None:
        """`pixels` is the source's result: (H, W) grey, or (H, W, 3) RGB, or (H, W, 4) RGBA."""
        import av

        if pixels.shape[2:] == (4,) and not self.may_be_clear:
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
        if self.sound is not None:
            self.sound.write_until(float(source.time * self.clip.time_base))

    def finish(self) -> None:
        assert self.stream is not None
        self._mux(self.stream, None)
        if self.sound is not None:
            self.sound.write_until(math.inf)
