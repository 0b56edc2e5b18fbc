from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from av.codec.context import Flags
from PIL import Image

from sfumato.media import hdr
from sfumato.media.errors import InputError
from sfumato.media.video import VideoWriter, is_video, read_video
from tests.media.clips import encode, timeline, write_clip
from tests.media.test_codec import QUARTERS, difference


def copy(source, target):
    with VideoWriter(target) as writer:
        for frame in read_video(source):
            writer.write(frame.image, frame.shown)
    return target


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".MOV"])
@pytest.mark.parametrize("times_ms", [range(0, 480, 80), [0, 33, 50, 400, 417, 1500]])
def test_times_and_length_come_back_unchanged(tmp_path, suffix, times_ms):
    source = write_clip(tmp_path / f"12:30 é{suffix}", [QUARTERS] * 6, times_ms)
    times, length_s = timeline(copy(source, tmp_path / f"out{suffix}"))
    assert times == [Fraction(time, 1000) for time in times_ms]
    last = list(read_video(source))[-1].shown
    assert length_s == pytest.approx(float((last.start + last.duration) * last.tick_s), abs=2e-3)


def test_colours_survive_and_sound_and_tags_do_not(tmp_path):
    source = write_clip(tmp_path / "in.mp4", [QUARTERS] * 3, extras=True)
    target = copy(source, tmp_path / "out.mp4")
    assert difference(next(read_video(target)).image, QUARTERS) < 6
    assert b"Secret" in source.read_bytes()
    assert b"Secret" not in target.read_bytes()
    with av.open(str(target)) as container:
        assert [stream.type for stream in container.streams] == ["video"]


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_phone_videos_open_upright(tmp_path, turn, mirror):
    stored = np.rot90(QUARTERS[:, ::-1] if mirror else QUARTERS, -turn // 90)
    source = write_clip(tmp_path / "phone.mp4", [stored] * 3, turn=turn, mirror=mirror)
    assert [difference(frame.image, QUARTERS) < 6 for frame in read_video(source)] == [True] * 3


def test_an_odd_size_is_padded_so_that_every_player_takes_it(tmp_path):
    pages = [Image.fromarray(np.roll(QUARTERS, step, 1)[:63, :95]) for step in (0, 8)]
    pages[0].save(tmp_path / "odd.gif", append_images=pages[1:], save_all=True)
    with av.open(str(copy(tmp_path / "odd.gif", tmp_path / "out.mp4"))) as container:
        frame = next(container.decode(video=0))
    assert (frame.format.name, frame.width, frame.height) == ("yuv420p", 96, 64)
    assert difference(frame.to_ndarray(format="rgb24"), QUARTERS) < 6


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize(
    ("stored", "aspect"), [(QUARTERS[:, ::2], Fraction(2)), (QUARTERS[::2], Fraction(1, 2))]
)
def test_pixels_that_are_not_square_are_read_and_written_as_shown(tmp_path, name, stored, aspect):
    source = encode(tmp_path / name, "libx264", [stored.copy()] * 9, sample_aspect_ratio=aspect)
    assert difference(next(read_video(source)).image, QUARTERS) < 10
    with av.open(str(copy(source, tmp_path / "out.mp4"))) as container:
        assert container.streams.video[0].display_aspect_ratio == Fraction(96, 64)


def test_a_broadcast_may_change_the_shape_of_its_pixels(tmp_path):
    parts = (
        encode(tmp_path / "a.ts", "libx264", [QUARTERS] * 8, sample_aspect_ratio=Fraction(aspect))
        for aspect in (1, 2)
    )
    (tmp_path / "both.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    first, *_, last = read_video(tmp_path / "both.ts")
    assert (first.image.shape, last.image.shape) == ((64, 96, 3), (64, 192, 3))


def test_frames_of_another_shape_get_bars_and_a_warning(tmp_path):
    sizes = [(64, 96), (96, 48)]
    parts = (write_clip(tmp_path / "a.ts", [np.full((*s, 3), 200, np.uint8)] * 3) for s in sizes)
    (tmp_path / "both.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    said = []
    list(read_video(tmp_path / "both.ts", said.append))
    assert said[0].startswith("the picture changes from 96 x 64 to 48 x 96 at 0.24 s")
    *_, last = read_video(copy(tmp_path / "both.ts", tmp_path / "out.mp4"))
    assert np.array_equal(last.image[..., 1] > 100, np.pad(np.ones((64, 32)), [(0, 0), (32, 32)]))


@pytest.mark.parametrize(
    ("lines", "matrix", "tag"), [(720, "ITU709", 2), (576, "ITU601", 2), (720, "ITU601", 6)]
)
def test_video_with_no_colour_tag_is_bt709_from_720_lines_up(tmp_path, lines, matrix, tag):
    green = np.full((lines, 64, 3), (39, 180, 59), np.uint8)
    planes = av.VideoFrame.from_ndarray(green, "rgb24").reformat(
        format="yuv420p", dst_colorspace=matrix, dst_color_range="MPEG"
    )
    source = encode(
        tmp_path / "a.mp4", "libx264", [planes.to_ndarray()], source="yuv420p", colorspace=tag
    )
    for path in (source, copy(source, tmp_path / "out.mp4")):
        assert next(read_video(path)).image[8, 8] == pytest.approx(green[0, 0], abs=4)


@pytest.mark.parametrize("name", ["a.h265", "a.hevc"])
def test_bare_hevc_is_a_video(tmp_path, name):
    quiet = {"x265-params": "log-level=none"}
    source = encode(tmp_path / name, "libx265", [QUARTERS] * 3, settings=quiet)
    assert is_video(source)
    assert [frame.shown.time_s for frame in read_video(source)] == [0, 0.04, 0.08]


@pytest.mark.parametrize("suffix", [".mp4", ".mov"])
def test_a_360_degree_video_keeps_its_projection(tmp_path, suffix):
    flat = write_clip(tmp_path / "flat.mp4", [QUARTERS] * 3, extras=True)
    with VideoWriter(tmp_path / f"a{suffix}", sound_from=flat) as writer:
        for frame in read_video(flat):
            assert not frame.shown.wraps
            writer.write(frame.image, replace(frame.shown, wraps=True))
    frames = list(read_video(copy(tmp_path / f"a{suffix}", tmp_path / f"out{suffix}")))
    assert [frame.shown.wraps for frame in frames] == [True] * 3
    assert difference(frames[-1].image, QUARTERS) < 8


def test_joined_recordings_get_one_rising_clock_and_one_size(tmp_path):
    first = write_clip(tmp_path / "a.ts", [QUARTERS] * 3).read_bytes()
    second = write_clip(tmp_path / "b.ts", [QUARTERS[:32]] * 3).read_bytes()
    (tmp_path / "joined.ts").write_bytes(first + second)
    times, _ = timeline(copy(tmp_path / "joined.ts", tmp_path / "out.mp4"))
    assert times == [Fraction(80 * index, 1000) for index in range(6)]


@pytest.mark.parametrize("suffix", [".gif", ".webp", ".png"])
def test_animations_are_videos_and_single_pictures_are_not(tmp_path, suffix):
    pages = [Image.fromarray(np.roll(QUARTERS, 8 * step, 1)) for step in range(3)]
    moving, still = tmp_path / f"moving{suffix}", tmp_path / f"still{suffix}"
    pages[0].save(moving, append_images=pages[1:], save_all=True, duration=[50, 200, 70])
    pages[0].save(still)
    assert is_video(moving)
    assert not is_video(still)
    times, length_s = timeline(copy(moving, tmp_path / "out.mp4"))
    assert (times, length_s) == ([0, Fraction(1, 20), Fraction(1, 4)], 0.32)


def test_a_playlist_is_not_followed(tmp_path):
    write_clip(tmp_path / "other.mp4", [QUARTERS])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError, match="not a readable video"):
        list(read_video(tmp_path / "list.mp4"))


@pytest.mark.parametrize("name", ["thanks.mkv", "head-pose-face-detection-female-and-male.gif"])
def test_real_clips_keep_their_timeline(shared, tmp_path, name):
    source = shared / "data/scenes" / name
    target = tmp_path / ("out.mkv" if name.endswith(".mkv") else "out.mp4")
    assert timeline(copy(source, target)) == timeline(source)


@pytest.mark.parametrize(("transfer", "signal"), [(hdr.PQ, 0.4793), (hdr.HLG, 0.5757)])
def test_hdr_reads_as_ordinary_pixels_and_is_written_back(tmp_path, transfer, signal):
    # `signal` is 74 nits, which is 36% of reference white, and sRGB's 163. Then a lamp, and red.
    patches = np.array([[[signal] * 3, [0.75] * 3, [0.5, 0.3, 0.3]]])
    image = (65535 * patches).astype(np.uint16).repeat(32, 0).repeat(32, 1)
    tags = {"color_trc": transfer, "color_primaries": 9}
    source = encode(
        tmp_path / "in.mp4", "libx264", [image], layout="yuv420p10le", source="rgb48le", **tags
    )
    (frame,) = read_video(source)
    assert frame.image[16, 16] == pytest.approx([163] * 3, abs=3)
    with av.open(str(copy(source, tmp_path / "out.mp4"))) as container:
        written = next(container.decode(video=0))
    assert (written.color_trc, written.format.name) == (transfer, "yuv420p10le")
    colours = written.to_ndarray(format="rgb48le")[16, 16::32] / 65535
    assert colours == pytest.approx(patches[0], abs=0.02)


def test_nothing_drawn_in_hdr_is_brighter_than_the_scene():
    white = hdr.from_standard(np.array([255], np.uint8), hdr.PQ, 203.0)
    assert white / 65535 == pytest.approx(0.58, abs=0.005)


def test_an_interlaced_video_loses_its_combs_and_no_frames(tmp_path):
    images = np.zeros((6, 64, 256, 3), np.uint8)
    for field in range(12):
        images[field // 2, field % 2 :: 2, 20 * field : 20 * field + 16] = 255
    flags = Flags.interlaced_dct | Flags.interlaced_me
    source = encode(tmp_path / "a.ts", "mpeg2video", list(images), flags=flags)
    frames = list(read_video(source))
    assert [frame.shown.time_s for frame in frames] == pytest.approx(np.arange(6) / 25)
    for frame in frames:
        assert difference(frame.image[8:-8:2], frame.image[9:-8:2]) < 4
        assert frame.image.mean() == pytest.approx(16, abs=4)
