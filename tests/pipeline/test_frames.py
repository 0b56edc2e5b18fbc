"""New heads in their scenes: light, edges, and what may cross."""

from collections import Counter, defaultdict

import cv2
import numpy as np
import pytest

from sfumato.models.composing.reading import OUTLINE
from sfumato.pipeline import InputError, Job, Options, Status, Stream
from sfumato.pipeline.compose.mesh import mesh_view
from sfumato.pipeline.compose.square import Square
from sfumato.pipeline.geometry import FFHQ_XY
from tests.pipeline.scenes import KEY, difference, embedding, intercept, protect, scene

CROP = Square(complex(100, 30) + 127.5 + 127.5j, 256)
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
    assert 1.3 * soft < plain < grainy / 1.2


def test_a_crop_with_a_generated_background_is_not_relit(engine, sitter):
    crops = [protect(engine, p, subject_id="s").faces[0].crop for p in (sitter, sitter // 2)]
    assert abs(crops[0].mean() - crops[1].mean()) < 5


def test_flicker_is_smoothed_and_a_lamp_is_followed(engine, sitter):
    def follows(gain):
        stream = Stream("one")
        before, after = (framed(engine, (sitter * g).astype(np.uint8), stream) for g in (1, gain))
        return (1 - after[CHEEKS].mean() / before[CHEEKS].mean()) / (1 - gain)

    assert 0 < follows(0.94) < 0.6 and follows(0.5) > 0.9


def frozen(engine, monkeypatch, *graphs):
    """From now on each of these graphs repeats the answers that it gave for the first picture."""
    answers, turns = defaultdict(list), Counter()

    def repeat(graph, _, outputs):
        if graph not in graphs:
            return outputs
        answers[graph].append(outputs)
        turns[graph] += 1
        return dict(answers[graph][turns[graph] - 1])

    intercept(monkeypatch, engine, repeat)
    return turns.clear


@pytest.mark.parametrize("cover", ["head", "face"])
def test_equal_numbers_give_an_equal_frame_whatever_the_faces_pixels(
    engine, sitter, monkeypatch, cover
):
    wish = {"mode": "pseudonym", "key": KEY, "cover": cover}
    marked = sitter.copy()
    marked[30 + 105 : 30 + 195, 100 + 90 : 100 + 166] ^= 0x80
    assert difference(framed(engine, sitter, **wish), framed(engine, marked, **wish)) > 0.3
    readers = "detector", "locator", "verifier", "encoder", "encoder2", "parser", "outline", "mesh"
    rewind = frozen(engine, monkeypatch, *readers)
    plain = framed(engine, sitter, **wish)
    rewind()
    np.testing.assert_array_equal(plain, framed(engine, marked, **wish))


def test_the_new_face_takes_the_real_ones_outline(engine, sitter):
    def outline(picture):
        view = engine.backend.warp([picture], [mesh_view(CROP).to_pixels(192)], (192, 192))
        return engine.backend.run("mesh", {"portrait": view})["points"][0, OUTLINE]

    y, x = np.indices(sitter.shape[:2], np.float32)
    jaw = ((y - 170) / 70).clip(0, 1)
    narrow, wide = (
        cv2.remap(sitter, 228 + (x - 228) * (1 + squeeze * jaw), y, cv2.INTER_LINEAR)
        for squeeze in (0.25, -0.15)
    )
    real, new = (
        np.array([outline(change(picture)) for picture in (narrow, wide)])
        for change in (np.copy, lambda picture: framed(engine, picture))
    )
    apart = np.abs(real[0] - real[1]).mean()
    assert np.abs(new - real).mean() < 0.75 * apart
    assert np.sum((new[1] - new[0]) * (real[1] - real[0])) > 0.5 * np.sum((real[1] - real[0]) ** 2)


def test_cover_face_keeps_the_real_hair_and_head_does_not(engine, sitter):
    crown, wish = np.s_[38:60, 190:266], {"mode": "pseudonym", "key": KEY}
    face, head = (framed(engine, sitter, cover=cover, **wish) for cover in ("face", "head"))
    assert difference(face[crown], sitter[crown]) == 0 < 5 < difference(head[crown], sitter[crown])
    assert embedding(engine, face) @ embedding(engine, sitter) < 0.7


@pytest.mark.parametrize(
    ("wish", "cause"),
    [({"output": "frame"}, "pseudonym mode"), ({"mode": "pseudonym", "key": KEY}, "real scene")],
)
def test_cover_face_is_refused_where_it_would_leak_or_do_nothing(engine, sitter, wish, cause):
    refusal = protect(engine, sitter, cover="face", **wish)
    assert isinstance(refusal, InputError) and cause in str(refusal)


def erased(engine, view, cover, hair=0):
    """The backdrop for a 128 px view, from masks of 64 cells."""
    picture = engine.backend.warp([view], [np.eye(2, 3)], (128, 128))
    outline = np.float32([np.broadcast_arrays(cover, hair)])
    maps = {"outline": outline, "places": 0 * outline, "front": np.zeros((1, 1, 128, 128), "f")}
    patch = engine.backend.run("erase", {"scene": picture, "plate": picture, **maps})["patch"]
    return engine.backend.quantise(patch)


def test_a_hole_is_filled_from_outside_and_carries_on_a_line(engine):
    view = np.zeros((128, 128, 3), np.uint8)
    view[:, 64:] = 200
    hole = np.hypot(*(np.indices((64, 64)) - 32)) < 17
    filled = erased(engine, view, hole)
    assert filled[34, 56].max() < 30 and filled[34, 72].min() > 170
    view[hole.repeat(2, 0).repeat(2, 1)] = 77
    np.testing.assert_array_equal(erased(engine, view, hole), filled)


def test_long_hair_is_carried_up_beside_the_face_without_the_ear_that_lies_in_it(engine):
    head = np.hypot(*(np.indices((64, 64)) - 32)) < 22
    hair = head & (np.abs(np.arange(64) - 32) > 10)
    view = np.where(hair.repeat(2, 0).repeat(2, 1)[..., None], 30, np.full(3, 220)).astype(np.uint8)
    view[60:76, 34:40] = 250, 0, 0
    assert erased(engine, view, head, hair)[60:76, 34:40].max() < 40
    assert erased(engine, view, head)[60:76, 34:40].min() > 200


def test_hair_that_the_crop_cuts_off_gets_a_dome(engine, portraits):
    def widths(portrait):
        zoomed = cv2.resize(portrait[30:226, 30:226], (128, 128))
        crop = engine.backend.warp([zoomed], [np.eye(2, 3)], (128, 128))
        return engine.backend.run("matte", {"crop": crop})["matte"][0, 0].sum(1)

    for rows in map(widths, portraits[:3]):
        assert rows[0] == 0 < rows[7] and np.diff(rows[:12]).max() < 0.5 * rows[12]


class TestKnownBackground:
    """A head slides in front of a red poster, which only the stream's past can supply."""

    POSTER = np.s_[60:130, 250:310]

    @pytest.fixture
    def behind(self, engine, portraits, monkeypatch):
        filled = []

        def note(graph, _, outputs):
            if graph.startswith("erase"):
                filled.append(engine.backend.quantise(outputs["patch"]))
            return outputs

        intercept(monkeypatch, engine, note)

        def redness(before, waited_s=3.0, places=(20, 220), cut=False):
            stream, options = Stream(), Options(output="frame")
            frames = [before] * int(waited_s * 2) + [255 - before] * cut
            for x in places:
                frames.append(before.copy())
                head = np.hypot(*((np.indices((120, 120)).T - (62, 60)) / (58, 44)).T) < 1
                frames[-1][30:150, x : x + 120][head] = cv2.resize(portraits[3], (120, 120))[head]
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
