from pathlib import Path
from threading import Event

import pytest

from sfumato.clients import Options
from sfumato.clients.edge.picture_watch import PictureWatch
from sfumato.clients.edge.plan import Plan
from sfumato.clients.edge.source import Source
from tests.clients.edge.sites import scene, with_noise
from tests.clients.toy_camera import network_camera
from tests.media.clips import encode


def faults(pictures):
    """For each picture, at one a second."""
    watch, found = PictureWatch(), []
    for second, image in enumerate(pictures):
        watch.see(image, second, refreshed=True)
        found.append(watch.fault)
    return found


def with_clock(image, second):
    image = image.copy()
    image[2:6, 2:22] = 255 - second * 5
    return image


def test_a_covered_lens_is_black_under_its_noise_and_its_clock_until_it_is_uncovered():
    dark = [with_clock(each, n) for n, each in enumerate(with_noise(scene() * 0 + 8, 7, 4))]
    assert faults([*dark, scene()]) == [None] * 5 + ["black"] * 2 + [None]


def test_a_dim_scene_is_not_black():
    assert not any(faults(with_noise(scene() // 6, 15, 1)))


def test_a_picture_is_frozen_under_a_running_clock_until_it_moves():
    frozen = [with_clock(scene(), second) for second in range(12)]
    assert faults([*frozen, scene()[::-1]]) == [None] * 10 + ["frozen"] * 2 + [None]


@pytest.mark.parametrize(
    ("noise", "keyframe_every_s", "expected"),
    [(0, 1, ["the picture is frozen"]), (1, 1, []), (1, 12, [])],
)
def test_through_h264_a_still_scene_is_not_frozen(noise, keyframe_every_s, expected):
    """As from a camera that saves bits, only keyframes have new noise. `fps` skips them."""
    gop = 25 * keyframe_every_s
    noisy = with_noise(scene(), 26, noise)
    images = [noisy[number // gop] for number in range(26 * 25)]
    settings = {"preset": "veryfast", "g": str(gop)}
    clip = encode(Path("a.mkv"), "libx264", images, settings=settings)
    notes = []
    with network_camera(clip.read_bytes()) as url:
        plan = Plan(name="a", source=url, options=Options(), live=False, fps=0.7)
        assert len(list(Source(plan, Event(), notes.append).frames())) > 15
    assert notes == expected
