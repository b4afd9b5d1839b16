"""Videos and animations, a frame at a time, as a player shows them."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image, ImageSequence

from fastsod.data import decoding
from fastsod.data.colour import CodePoints, to_srgb
from fastsod.data.decoding import Size, Values, decoder_errors, turned
from fastsod.data.listing import VIDEO_SUFFIXES, has_suffix
from fastsod.data.photos import Photo, photo_in
from fastsod.support.errors import InputError
from fastsod.support.host import usable_cores

if TYPE_CHECKING:
    from av import AVRational, Packet, VideoFrame, VideoStream
    from av.container import InputContainer

FALLBACK_RATE = 25
ANIMATED_FORMATS = ("GIF", "WEBP", "PNG", "AVIF")
SHORTEST_DELAY, USUAL_DELAY = 10, 100  # in ms. Browsers replace the first and less by the second.
BT_601 = 6  # H.273's number for the matrix between RGB and YUV
UNSPECIFIED = 2
SLACK_FRAMES, SLACK_SECONDS = 1.5, 0.1  # by which a whole video may end before its stated time
ASF_SLACK_SECONDS = 0.5  # Its packets have no durations.
TRANSPORT_PACKET_BYTES = (188, 192, 204)
# EXIF's orientation for the signs of a display matrix's first two rows and columns.
_ORIENTATIONS = {
    **{(1, 0, 0, 1): 1, (-1, 0, 0, 1): 2, (-1, 0, 0, -1): 3, (1, 0, 0, -1): 4},
    **{(0, 1, 1, 0): 5, (0, 1, -1, 0): 6, (0, -1, -1, 0): 7, (0, -1, 1, 0): 8},
}


class Clip(NamedTuple):
    size: Size  # with square pixels, before any turn
    frame_count: int  # 0 if the header does not say
    rate: Fraction
    time_base: Fraction
    matrix: int = BT_601
    comment: str = ""


class Frame(NamedTuple):
    time: int  # in the clip's time base, like the next
    duration: int
    photo: Photo


def is_animation(image: Image.Image) -> bool:
    return image.format in ANIMATED_FORMATS and getattr(image, "is_animated", False)


@contextmanager
def opened(path: Path) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    import av

    # As a file, so that FFmpeg reads no protocol or pattern into its name.
    with (
        decoder_errors(path, "a video"),
        decoding.open_file(path) as file,
        av.open(file, "r") as container,
    ):
        if not isinstance(stream := container.streams.best("video"), av.VideoStream):
            raise InputError(f"{path} holds no video")
        if stream.codec_context is None:
            raise InputError(f"{path} is in a codec that FFmpeg cannot decode")
        yield container, stream


def clock_start(container: "InputContainer", stream: "VideoStream") -> int:
    """In the stream's time base. A camcorder's clock does not start with the file."""
    return (stream.start_time or 0) if container.format.name in ("mpegts", "mpeg") else 0


def _fraction(ratio: "AVRational | Fraction | None") -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(0)


def read_clip(path: Path) -> Clip:
    if not has_suffix(path, VIDEO_SUFFIXES):
        with decoding.opened(path) as image:
            size, count = (image.height, image.width), getattr(image, "n_frames", 0)
        return Clip(size, count, Fraction(1000, USUAL_DELAY), Fraction(1, 1000))
    with opened(path) as (container, stream):
        codec, width = stream.codec_context, stream.codec_context.width
        if (aspect := stream.sample_aspect_ratio or 1) != 1:
            width = 2 * max(1, round(width * aspect / 2))  # 4:2:0 needs even sides.
        if max(width, codec.width) * codec.height > decoding.MAX_PIXELS:
            raise decoding.too_large(path)
        rate = _fraction(stream.guessed_rate) or Fraction(FALLBACK_RATE)
        is_yuv = "yuv" in (codec.pix_fmt or "")
        return Clip(
            (codec.height, width),
            stream.frames,
            rate,
            _fraction(stream.time_base) or 1 / rate,
            codec.colorspace if is_yuv else BT_601,
            container.metadata.get("comment") or container.metadata.get("COMMENT", ""),
        )


def _animation_frames(path: Path) -> Iterator[Frame]:
    with decoding.opened(path) as image:
        time = 0
        # An APNG may begin with a still for viewers that do not animate.
        skipped = bool(image.info.get("default_image"))
        for frame in itertools.islice(ImageSequence.Iterator(image), skipped, None):
            pixels, alpha, profile = photo_in(frame)
            delay = round(frame.info.get("duration") or 0)
            duration = delay if delay > SHORTEST_DELAY else USUAL_DELAY
            yield Frame(time, duration, Photo(to_srgb(pixels, profile), alpha))
            time += duration


def _check_is_whole(
    path: Path, container: "InputContainer", stream: "VideoStream", clip: Clip, reached: float
) -> None:
    """FFmpeg ends a file that was cut short as it ends a whole one."""
    start = (container.start_time or 0) / 1e6
    stated = (container.duration or 0) / 1e6  # counted from 0 or from the start, by format
    if container.format.name == "avi":  # FFmpeg shortens its duration to fit the file.
        stated = float(stream.frames * clip.time_base)
    if container.format.name == "mpegts":  # It states no length, but has packets of one size.
        if all(path.stat().st_size % size for size in TRANSPORT_PACKET_BYTES):
            raise InputError(f"{path} is cut short: it ends within a packet")
        return
    slack = ASF_SLACK_SECONDS if container.format.name == "asf" else SLACK_SECONDS
    if stated - (reached - min(start, 0)) > max(SLACK_FRAMES / clip.rate, slack):
        raise InputError(
            f"{path} is cut short: it ends after {reached:.2f} of {stated:.2f} seconds"
        )


def _packets(
    path: Path, container: "InputContainer", stream: "VideoStream", clip: Clip
) -> Iterator["Packet[Any]"]:
    reached = 0.0  # by any stream, since the sound may outlast the pictures
    for packet in container.demux():
        if (time := packet.dts if packet.pts is None else packet.pts) is not None:
            reached = max(reached, float((time + (packet.duration or 0)) * packet.time_base))
        if packet.stream is stream and packet.size:
            if packet.is_corrupt:
                raise InputError(f"{path} is cut short or damaged after {reached:.2f} seconds")
            yield packet
    _check_is_whole(path, container, stream, clip, reached)


def _shown(frame: "VideoFrame", clip: Clip) -> Photo:
    has_alpha = frame.format.has_palette or any(part.is_alpha for part in frame.format.components)
    pixels: Values = frame.to_ndarray(
        format="rgba" if has_alpha else "rgb24", height=clip.size[0], width=clip.size[1]
    )
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        corner = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]]
        signs = np.sign(corner) * (np.abs(corner) > np.abs(corner.astype(float)).max() / 2)
        pixels = turned(pixels, _ORIENTATIONS.get(tuple(signs.tolist()), decoding.UPRIGHT))
    return Photo.of(pixels, CodePoints(frame.color_primaries, frame.color_trc))


def _video_frames(path: Path, clip: Clip) -> Iterator[Frame]:
    import av

    with opened(path) as (container, stream):
        codec = stream.codec_context
        tags = {name.lower(): value for name, value in stream.metadata.items()}
        if tags.get("alpha_mode") == "1" and codec.name in ("vp8", "vp9"):
            # FFmpeg's own decoders would drop the alpha, and show what it hides.
            name = "libvpx" if codec.name == "vp8" else "libvpx-vp9"
            codec = av.CodecContext.create(name, "r")  # type: ignore[assignment]
        codec.thread_count = usable_cores()
        time, step = None, max(1, round(1 / (clip.rate * clip.time_base)))
        start = clock_start(container, stream)
        for packet in itertools.chain(_packets(path, container, stream, clip), [None]):
            for frame in codec.decode(packet):
                if frame.pts is not None and (time is None or frame.pts - start > time):
                    time = frame.pts - start
                else:
                    time = 0 if time is None else time + step
                yield Frame(time, frame.duration or step, _shown(frame, clip))
        if time is None:
            raise InputError(f"{path} has no frames")


def read_frames(path: Path, clip: Clip) -> Iterator[Frame]:
    """Raises at the end if the file is cut short."""
    is_video = has_suffix(path, VIDEO_SUFFIXES)
    return _video_frames(path, clip) if is_video else _animation_frames(path)
