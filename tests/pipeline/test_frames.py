"""New heads in their scenes: light, edges, and what may cross."""

import cv2
import numpy as np
import pytest

from sfumato.pipeline import Job, Options, Status, Stream
from sfumato.pipeline.compose import appearance, backdrop, light, shapes
from sfumato.pipeline.geometry import FFHQ_XY
from tests.pipeline.scenes import difference, intercept, protect, scene

CHEEKS = np.s_[30 + 135 : 30 + 170, 100 + 85 : 100 + 171]
LIGHTS = {
    "as it is": lambda rgb: rgb,
    "dark skin": lambda rgb: rgb * (0.42, 0.34, 0.3),
    "dim and green": lambda rgb: rgb * (0.35, 0.55, 0.3),
    "grey": lambda rgb: rgb.mean(2, keepdims=True).repeat(3, 2),
}


def framed(engine, picture, stream=None, **options):
    landmarks = FFHQ_XY[None] + (100, 30)
    result = protect(engine, picture, stream, landmarks, output="frame", subject_id="s", **options)
    assert result.faces[0].status is Status.PROTECTED
    return result.frame


def lab(pixels):
    return np.median(cv2.cvtColor(np.float32(pixels / 255), cv2.COLOR_RGB2Lab), axis=(0, 1))


@pytest.fixture
def sitter(portraits):
    return scene((portraits[3], 100, 30, 256))


@pytest.mark.parametrize("name", LIGHTS)
def test_the_new_face_takes_the_real_ones_skin_colour(engine, sitter, name):
    picture = LIGHTS[name](sitter).astype(np.uint8)
    frame = framed(engine, picture)
    assert np.linalg.norm(lab(frame[CHEEKS]) - lab(picture[CHEEKS])) < 7
    if name == "grey":
        assert np.ptp(frame, axis=2).max() <= 2


@pytest.mark.parametrize("side", [-1, 1])
def test_light_from_one_side_stays_on_that_side(engine, sitter, side):
    ramp = np.exp(side * (np.arange(480) - 228) / 200).clip(0.5, 1.5)[None, :, None]
    cheeks = framed(engine, (sitter * ramp * 0.6).astype(np.uint8))[CHEEKS]
    assert side * np.log(cheeks[:, -20:].mean() / cheeks[:, :20].mean()) > 0.15


def test_softness_and_grain_follow_the_picture(engine, sitter):
    noise = np.random.default_rng(0).normal(0, 6, (*sitter.shape[:2], 1))
    noisy = (sitter + noise).clip(0, 255).astype(np.uint8)
    soft, plain, grainy = (
        np.abs(cv2.Laplacian(framed(engine, picture)[CHEEKS], cv2.CV_32F)).mean()
        for picture in (cv2.GaussianBlur(sitter, (0, 0), 3), sitter, noisy)
    )
    assert 1.5 * soft < plain < grainy / 1.2


def test_a_crop_with_a_generated_background_is_not_relit(engine, sitter):
    crops = [protect(engine, p, subject_id="s").faces[0].crop for p in (sitter, sitter // 2)]
    assert abs(crops[0].mean() - crops[1].mean()) < 5


def test_flicker_is_smoothed_and_a_lamp_is_followed():
    steady = light.Light(150, 110, 90, *[0.0] * 8)
    assert steady.towards(steady._replace(red=155)).red == pytest.approx(151)
    assert steady.towards(steady._replace(red=75)).red == 75


def test_equal_numbers_give_an_equal_frame_whatever_the_faces_pixels(engine, sitter, monkeypatch):
    first = {}

    def same_as_first(graph, inputs, outputs):
        looked_at = graph in ("detector", "verifier", "encoder", "encoder2", "parser", "outline")
        return (
            first.setdefault((graph, *map(np.shape, inputs.values())), outputs)
            if looked_at
            else outputs
        )

    intercept(monkeypatch, engine, same_as_first)
    marked = sitter.copy()
    marked[30 + 95 : 30 + 205, 100 + 85 : 100 + 171] ^= 0x80
    assert difference(framed(engine, sitter), framed(engine, marked)) > 1
    monkeypatch.setattr(
        appearance, "measure", lambda *_: light.Light(*[99] * 3, 0, 0, 0.1, 9, 250, 1, 0.4, 2)
    )
    np.testing.assert_array_equal(framed(engine, sitter), framed(engine, marked))


def test_a_hole_is_filled_from_outside_and_carries_on_a_line():
    view = np.zeros((128, 128, 3), np.uint8)
    view[:, 64:] = 200
    known = np.hypot(*(np.indices((128, 128)) - 64)) > 30
    filled = backdrop.fill(view, known)
    assert filled[40, 58].max() < 20 and filled[40, 70].min() > 180
    view[~known] = 77
    np.testing.assert_array_equal(backdrop.fill(view, known), filled)


def test_hair_that_the_crop_cuts_off_gets_a_dome():
    alpha = np.zeros((64, 64), np.float32)
    alpha[:40, 14:50] = 1
    widths = shapes.trim(alpha, np.zeros((7, 64, 64), np.float32)).sum(1)
    rising = np.diff(widths[:14])
    assert widths[0] == 0 and (rising >= 0).all() and np.count_nonzero(rising > 0.5) >= 6


class TestKnownBackground:
    """A head slides in front of a red poster, which only the stream's past can supply."""

    POSTER = np.s_[60:130, 250:310]

    @pytest.fixture
    def behind(self, engine, portraits, monkeypatch):
        fill, filled = backdrop.fill, []
        monkeypatch.setattr(backdrop, "fill", lambda *a: filled.append(fill(*a)) or filled[-1])

        def redness(before, waited_s=3.0, places=(20, 220), cut=False):
            stream, options = Stream(), Options(output="frame")
            frames = [before] * int(waited_s * 2) + [255 - before] * cut
            for x in places:
                frames.append(before.copy())
                frames[-1][30:150, x : x + 120] = cv2.resize(portraits[3], (120, 120))
            for number, frame in enumerate(frames):
                engine.process([Job(frame, options, stream, timestamp_s=number / 2)])
            middle = filled[-1][len(filled[-1]) // 2, len(filled[-1]) // 2].astype(int)
            return middle[0] - middle[1]

        return redness

    @pytest.fixture
    def wall(self):
        picture = scene()
        picture[self.POSTER] = 250, 0, 0
        return picture

    def test_it_is_used_once_it_has_been_steady_for_seconds(self, behind, wall):
        assert behind(wall) > 240
        assert behind(wall, waited_s=1) < 100

    def test_it_is_forgotten_at_a_cut(self, behind, wall):
        assert behind(wall, cut=True) < 100

    def test_what_stood_where_a_track_appears_is_never_used(self, behind, wall):
        """It may have been that very face, before it was found."""
        assert behind(wall, places=(220, 220)) < 100
