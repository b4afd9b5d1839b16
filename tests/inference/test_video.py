from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import fastsod
from fastsod.inference.renderings import TINT
from fastsod.inference.video_reading import read_clip, read_frames
from tests.videos import decode, encode, write_video


@pytest.fixture(scope="module")
def frames(scenes):
    return [np.asarray(Image.open(path)) for path in sorted((scenes / "both/images").iterdir())]


@pytest.mark.parametrize("size", [(64, 48), (45, 31)], ids=str)
def test_a_video_keeps_its_frames_and_their_times(command, scenes, rgb_run, tmp_path, size):
    frames = [
        np.asarray(Image.open(path).resize(size)) for path in (scenes / "both/images").iterdir()
    ]
    times = [0, 1, 2, 5, 6, 7, 8, 12, 13, 14]
    write_video(clip := tmp_path / "concat:a clip.mov", frames, times)
    (tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[:500])
    for _ in range(2):
        options = ("--weights", rgb_run, "--save=map", "--save=cutout", "--out", tmp_path / "out")
        command("predict", tmp_path, *options, fails="cut.mp4 as a video")
    (maps,), (cuts,) = (list((tmp_path / "out" / kind).iterdir()) for kind in ("map", "cutout"))
    predictor = fastsod.Predictor(rgb_run)
    with av.open(maps) as grey, av.open(cuts) as clear:
        for pixels, time, a, b in zip(frames, times, grey.decode(), clear.decode(), strict=True):
            assert a.time == b.time == pytest.approx(time / 10)
            assert np.abs(a.to_ndarray(format="rgb24")[..., 1] - 255 * predictor(pixels)).mean() < 3
            np.testing.assert_allclose(
                b.to_ndarray()[..., 3], predictor.cut_out(pixels)[..., 3], atol=3
            )
    options = ("--weights", rgb_run, "--save=cutout", "--overwrite", "--out", tmp_path)
    command("predict", clip, *options, fails="would overwrite")


def test_a_phones_video_comes_out_as_a_player_shows_it(command, rgb_run, tmp_path):
    stored = np.full((32, 32, 3), (20, 200, 60), np.uint8)
    stored[:16] = (200, 30, 40)
    write_video(clip := tmp_path / "clip.mov", [stored] * 2, [0, 1], rotation=-90, aspect=2)
    command("predict", clip, "--weights", rgb_run, "--save=overlay", "--out", tmp_path / "out")
    shown = np.rot90(stored.repeat(2, axis=1), -1).copy()
    share = fastsod.Predictor(rgb_run)(shown)[..., None] / 2
    with av.open(tmp_path / "out/clip.mp4") as result:
        frame = next(result.decode())
    assert (frame.rotation, frame.height, frame.width) == (0, 64, 32)
    error = frame.to_ndarray(format="rgb24") - ((1 - share) * shown + share * TINT)
    assert np.median(np.abs(error), axis=(0, 1)).max() < 3


CONTAINERS = {
    **{"a.avi": "mpeg4", "a.mkv": "libx264", "a.webm": "libvpx", "a.mp4": "libx264"},
    **{
        "a.MTS": "libx264",
        "a.3gp": "mpeg4",
        "a.mpg": "mpeg2video",
        "a.wmv": "wmv2",
        "a.flv": "flv",
    },
}


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("count", [1, 10])
def test_a_whole_clip_of_any_kind_is_whole(command, rgb_run, frames, tmp_path, name, count):
    encode(
        tmp_path / name, frames[:count] * (3 if name in ("a.mpg", "a.MTS") else 1), CONTAINERS[name]
    )
    assert "1 of 1" in command("predict", tmp_path, "--weights", rgb_run, "--out", tmp_path / "out")
    assert len(decode(tmp_path / "out/a.mp4")) == len(decode(tmp_path / name))


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.MTS", "a.wmv"])
def test_sound_may_outlast_the_pictures(frames, tmp_path, name):
    encode(path := tmp_path / name, frames, CONTAINERS[name], sound_seconds=2)
    assert len(list(read_frames(path, read_clip(path)))) == 10


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.webm", "a.mp4", "a.flv"])
@pytest.mark.parametrize("at_a_packet", [False, True])
def test_half_a_clip_is_reported_as_cut_short(
    command, rgb_run, frames, tmp_path, name, at_a_packet
):
    options = {"movflags": "faststart"} if name == "a.mp4" else None
    encode(path := tmp_path / name, frames * 2, CONTAINERS[name], options=options)
    with av.open(path) as container:
        starts = [packet.pos for packet in container.demux()]
    path.write_bytes(path.read_bytes()[: starts[10] if at_a_packet else path.stat().st_size // 2])
    output = command(
        "predict", path, "--weights", rgb_run, "--out", tmp_path / "out", fails="cut short"
    )
    assert "0 of 1" in output
    assert not any((tmp_path / "out").iterdir())


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_an_animation_is_a_video(command, rgb_run, frames, tmp_path, suffix):
    first, *others = map(Image.fromarray, frames[:3])
    first.save(
        tmp_path / f"a.{suffix}", save_all=True, append_images=others, duration=[40, 300, 500]
    )
    command("predict", tmp_path, "--weights", rgb_run, "--out", tmp_path / "out")
    assert [frame.time for frame in decode(tmp_path / "out/a.mp4")] == pytest.approx(
        [0, 0.04, 0.34]
    )
    with av.open(tmp_path / "out/a.mp4") as container:
        assert container.duration == pytest.approx(840_000)


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirror", [False, True])
def test_a_display_matrix_may_mirror(frames, tmp_path, degrees, mirror):
    write_video(
        path := tmp_path / "a.mov", [stored := frames[0][:64].copy()], [0], degrees, mirror=mirror
    )
    (frame,) = read_frames(path, read_clip(path))
    turned = np.rot90(stored, degrees // 90)
    np.testing.assert_array_equal(frame.photo.pixels, turned[:, ::-1] if mirror else turned)


def test_widescreen_dvd_gets_square_pixels_in_the_format_that_players_take(
    command, rgb_run, tmp_path
):
    write_video(
        tmp_path / "a.mov", [np.zeros((480, 720, 3), np.uint8)], [0], aspect=Fraction(32, 27)
    )
    command("predict", tmp_path, "--weights", rgb_run, "--out", tmp_path / "out")
    (frame,) = decode(tmp_path / "out/a.mp4")
    assert (frame.width, frame.height, frame.format.name) == (854, 480, "yuv420p")


@pytest.mark.parametrize("tags", [(1, 1, 1), (9, 9, 18), (9, 9, 16)], ids=["BT.709", "HLG", "PQ"])
def test_results_keep_a_videos_colours(command, frames, tmp_path, tags):
    settings = dict(zip(("colorspace", "color_primaries", "color_trc"), tags, strict=True))
    photo = pytest.importorskip("skimage.data").astronaut()[::2, ::2] // 3 * 2
    encode(clip := tmp_path / "a.mp4", [photo] * 2, "libx264", **settings)
    command("predict", clip, "--save=overlay", "--save=cutout", "--out", tmp_path)
    source, overlay, cut = (
        decode(path)[0] for path in (clip, tmp_path / "overlay/a.mp4", tmp_path / "cutout/a.mov")
    )
    assert (overlay.colorspace, overlay.color_primaries, overlay.color_trc) == tags
    assert (cut.color_primaries, cut.color_trc) == tags[1:]
    expected, alpha = source.to_ndarray(format="rgb24"), cut.to_ndarray()[..., 3]
    assert 0.1 < (alpha > 0).mean() < 0.9
    np.testing.assert_array_equal(cut.to_ndarray()[alpha == 255, :3], expected[alpha == 255])
    errors = overlay.to_ndarray(format="rgb24").astype(int) - expected
    assert np.median(np.abs(errors[alpha == 0]), axis=0).max() <= 4


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"), [("a.mov", "png", "rgba"), ("a.webm", "libvpx-vp9", "yuva420p")]
)
def test_what_a_videos_alpha_hides_stays_hidden(command, frames, tmp_path, name, codec, pix_fmt):
    rgba = np.dstack([frames[0], np.full((128, 128), 255, np.uint8)])
    rgba[:, :64, 3] = 0
    encode(tmp_path / name, [rgba] * 2, codec, pix_fmt)
    command("predict", tmp_path / name, "--save=overlay", "--save=cutout", "--out", tmp_path)
    assert not decode(tmp_path / "cutout/a.mov")[1].to_ndarray()[:, :56].any()
    assert decode(tmp_path / "overlay/a.mp4")[1].to_ndarray(format="rgb24")[:, :56].min() > 245


def test_an_edited_video_is_kept(command, rgb_run, frames, tmp_path):
    encode(tmp_path / "a.avi", frames[:2], "mpeg4")
    arguments = ("predict", tmp_path / "a.avi", "--weights", rgb_run, "--out", tmp_path)
    command(*arguments)
    content = (tmp_path / "a.mp4").read_bytes()
    (tmp_path / "a.mp4").write_bytes(content[:900] + bytes([content[900] ^ 1]) + content[901:])
    command(*arguments, fails="--overwrite")


def test_a_camcorders_clip_starts_at_zero_and_is_checked_for_whole_packets(frames, tmp_path):
    encode(path := tmp_path / "a.MTS", frames, "libx264", options={"output_ts_offset": "90"})
    assert next(read_frames(path, read_clip(path))).time == 0
    path.write_bytes(path.read_bytes()[:-1001])
    with pytest.raises(fastsod.InputError, match="cut short"):
        list(read_frames(path, read_clip(path)))
