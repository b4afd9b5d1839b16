"""A video's sound, carried over to its result in step with the frames."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastsod.data.decoding import decoder_errors
from fastsod.inference.video_reading import clock_start, opened

if TYPE_CHECKING:
    from av import Packet
    from av.container import OutputContainer

# By the result's format: the codecs that are copied as they are, and the one that others become.
CODECS = {
    "webm": (("opus", "vorbis"), "libopus"),
    "mp4": (("aac",), "aac"),
    "mov": (("aac",), "aac"),
}
SAMPLE_RATE = 48_000


class SoundTrack(ExitStack):
    """The source's best audio stream, if it has one. Make it before `target` gets any packet."""

    def __init__(self, source: Path, target: "OutputContainer", format_name: str) -> None:
        super().__init__()
        self.source, self.target, self.reached = source, target, -math.inf
        self._packets: Iterator[Packet[Any]] = iter(())
        with ExitStack() as reading:
            container, video = reading.enter_context(opened(source))
            audio: Any = container.streams.best("audio")
            if audio is None or audio.codec_context is None:
                return
            copied, encoder = CODECS[format_name]
            # Broadcast and Windows formats frame their sound in ways that others do not take.
            is_copied = audio.codec_context.name in copied and bool(audio.codec_context.extradata)
            if is_copied:
                stream = target.add_stream_from_template(audio)
            else:
                layout = "mono" if audio.codec_context.channels == 1 else "stereo"
                stream = target.add_stream(encoder, SAMPLE_RATE, layout=layout)
            start = clock_start(container, video) * (video.time_base or 0)
            packets = container.demux(audio)
            self._packets = self._carried(
                packets, stream, round(start / audio.time_base), is_copied
            )
            self.callback(reading.pop_all().close)

    def _carried(
        self, packets: Iterator["Packet[Any]"], stream: Any, start: int, is_copied: bool
    ) -> Iterator["Packet[Any]"]:
        with decoder_errors(self.source, "a video with sound"):
            for packet in packets:
                if packet.pts is not None and packet.dts is not None:
                    packet.pts, packet.dts = packet.pts - start, packet.dts - start
                if not is_copied:
                    yield from (own for frame in packet.decode() for own in stream.encode(frame))
                elif packet.size:
                    packet.stream = stream
                    yield packet
            yield from () if is_copied else stream.encode(None)

    def write_until(self, seconds: float) -> None:
        while self.reached < seconds and (packet := next(self._packets, None)) is not None:
            self.reached = float((packet.pts or 0) * packet.time_base)
            self.target.mux(packet)
