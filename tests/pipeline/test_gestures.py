"""In a scene, the new face acts as the real one does, and what is in front stays in front."""

import itertools

import cv2
import numpy as np
import pytest

from sfumato.pipeline import Stream
from sfumato.pipeline.compose import front
from sfumato.pipeline.geometry import FFHQ_XY
from tests.pipeline.scenes import acting, difference, intercept, protect, read_face, scene


def framed(engine, portrait, stream=None):
    """The crop's own square of the frame."""
    picture, landmarks = scene((portrait, 100, 30, 256)), FFHQ_XY[None] + (100, 30)
    result = protect(engine, picture, stream, landmarks, output="frame", subject_id="s")
    assert result.faces[0].reason is None
    return np.ascontiguousarray(result.frame[30:286, 100:356])


def expression(engine, crop):
    return read_face(engine, crop)["expression"][0]


def test_the_new_lips_part_as_the_real_ones_do(engine, portraits):
    real = [acting(engine, portraits[3], gap=gap) for gap in (0, 0.035, 0.075)]
    gaps = [expression(engine, framed(engine, one))[0] for one in real]
    assert gaps[0] + 0.012 < gaps[1] < gaps[2] - 0.012


@pytest.mark.parametrize(
    ("number", "gain", "moves"),
    [(3, 0.6, True), (4, 1.25, True), (3, 1.4, False)],
    ids=["a blink", "raised brows", "wide eyes"],
)
def test_eyes_and_brows_follow_their_change_and_not_their_shape(
    engine, portraits, monkeypatch, number, gain, moves
):
    """The real face's reading is changed; the crop is read first, so it is every other."""
    gains = []

    def change(graph, _, outputs):
        if graph == "mesh" and gains:
            outputs["expression"][:, number] *= gains.pop(0)
        return outputs

    def last_frame(*each):
        gains[:], stream = [1, *each], Stream("one")
        # Noise, so that each frame is read.
        noises = np.random.default_rng(0).integers(0, 60, (len(each), 256, 256, 1))
        return [framed(engine, np.uint8(0.75 * portraits[3] + n), stream) for n in noises][-1]

    intercept(monkeypatch, engine, change)
    eyes = np.s_[90:135, 75:180]
    steady = last_frame(1.2, 1.2)[eyes]
    assert (difference(last_frame(1.2, 1.2 * gain)[eyes], steady) > 1) == moves
    assert difference(last_frame(1.5, 1.5)[eyes], steady) < 0.2


def test_a_crop_with_a_generated_background_keeps_its_own_expression(engine, portraits):
    real = [acting(engine, portraits[3], gap=gap) for gap in (0, 0.07)]
    crops = [protect(engine, one, subject_id="s").faces[0].crop for one in real]
    assert np.ptp([expression(engine, crop)[0] for crop in crops]) < 0.02


@pytest.mark.parametrize("side", [60, 256])
def test_any_mesh_gives_a_covered_face(engine, portraits, monkeypatch, side):
    noise, picture = np.random.default_rng(0), scene((portraits[0], 100, 30, side))

    def scramble(graph, _, outputs):
        if graph == "mesh" and next(real):
            outputs["points"] = noise.uniform(-0.5, 0.5, outputs["points"].shape).astype("f")
            outputs["marks"] = noise.uniform(-0.5, 0.5, outputs["marks"].shape).astype("f")
        return outputs

    plain = protect(engine, picture, output="frame")
    real = itertools.cycle([False, True])
    intercept(monkeypatch, engine, scramble)
    result = protect(engine, picture, output="frame")
    middle = np.s_[30 + side * 4 // 10 : 30 + side * 3 // 4, 100 + side // 3 : 100 + side * 2 // 3]
    assert result.faces[0].reason is None and plain.faces[0].reason is None
    assert (result.frame[middle] != picture[middle]).any(2).mean() > 0.98


def with_cup(portrait):
    """The portrait behind a cup, and where the cup is."""
    cup = np.zeros((256, 256), np.uint8)
    cv2.fillConvexPoly(cup, np.array([[110, 186], [180, 186], [172, 256], [118, 256]]), 1)
    shading = 1 - 0.4 * ((np.arange(256) - 140) / 40) ** 2
    glaze = (shading.clip(0.3)[None, :, None] * (40, 90, 210)).astype(np.uint8)
    return np.where(cup[..., None], glaze, portrait), cup > 0


@pytest.mark.parametrize("person", range(4))
def test_a_cup_stays_in_front_and_no_part_of_the_face_comes_with_it(
    engine, portraits, monkeypatch, person
):
    real, cup = with_cup(portraits[person])
    frame = framed(engine, real)
    assert (np.abs(frame.astype(int) - real).max(2) < 12)[cup].mean() > 0.6
    monkeypatch.setattr(front, "in_front", lambda *_: None)
    let_through = np.abs(frame.astype(int) - framed(engine, real)).max(2) > 12
    face = np.hypot(*((np.indices((256, 256)).T - (150, 128)) / (75, 62)).T) < 1
    beside = ~cv2.dilate(cup.astype(np.uint8), np.ones((3, 3), np.uint8)).astype(bool)
    assert not (let_through & face & beside).any()


@pytest.mark.parametrize("person", range(2))
def test_a_long_beard_is_no_thing_in_front(engine, portraits, monkeypatch, person):
    picture, beard = scene((portraits[person], 100, 30, 256), size=(480, 400)), np.zeros((400, 480))
    jaw = [
        (170, 205),
        (200, 228),
        (228, 232),
        (256, 228),
        (286, 205),
        (280, 270),
        (228, 340),
        (176, 270),
    ]
    cv2.fillPoly(beard, [np.array(jaw)], 1)
    strands = cv2.blur(np.random.default_rng(0).normal(1, 0.7, beard.shape), (2, 13))
    picture[beard > 0] = (strands[..., None] * (215, 212, 205)).clip(0, 255)[beard > 0]
    frame = protect(engine, picture, output="frame").frame
    monkeypatch.setattr(front, "in_front", lambda *_: None)
    np.testing.assert_array_equal(frame, protect(engine, picture, output="frame").frame)


def chances(*places):
    """Over the crop and the head's view, for boxes in the crop's pixels."""
    wide = np.zeros((410, 410), np.float32)
    for top, bottom, left, right in places:
        wide[77 + top : 77 + bottom, 77 + left : 77 + right] = 1
    return cv2.resize(wide[77:333, 77:333], (64, 64)), cv2.resize(wide, (64, 64))


@pytest.mark.parametrize(
    "mistake",
    [
        (170, 215, 95, 160),
        (100, 140, 20, 236),
        (60, 300, 50, 206),
        (-77, 333, -77, 333),
        (-20, 100, 60, 190),
        (120, 190, 35, 70),
    ],
    ids=["a mouth", "glasses", "the whole face", "everything", "a cap", "a sliver of cheek"],
)
def test_a_part_of_the_face_that_the_parser_takes_for_a_thing_is_drawn_over(mistake):
    assert front.in_front(*chances(mistake)) is None


def test_a_thing_must_be_sure_in_one_view_and_likely_in_the_other():
    near, wide = chances((170, 300, 95, 160))
    assert front.in_front(near, wide).max() == 1
    assert front.in_front(0.7 * near, 0.7 * wide) is None
    assert front.in_front(near, 0.3 * wide) is None


def test_streaks_beyond_the_pictures_edge_are_no_thing():
    near, wide = chances((120, 230, 170, 333))
    to_cells = np.array([[1, 0, 77], [0, 1, 77]]) * 64 / 410
    assert front.in_front(near, front.within(wide, to_cells, (333, 333))) is not None
    assert front.in_front(near, front.within(wide, to_cells, (185, 333))) is None


def test_a_neighbour_is_not_let_through_as_a_thing(engine, portraits, monkeypatch):
    near, wide = chances((150, 333, 170, 333))

    def all_in_front(graph, _, outputs):
        maps = {"front": near, "wide_front": wide}
        return {
            k: np.broadcast_to(maps[k], v.shape) if k in maps else v for k, v in outputs.items()
        }

    intercept(monkeypatch, engine, all_in_front)
    picture = scene((portraits[3], 100, 30, 256), (portraits[1], 290, 190, 110))
    result = protect(engine, picture, output="frame")
    assert len(result.faces) == 2
    middle = np.s_[235:275, 325:365]
    assert difference(result.frame[middle], picture[middle]) > 8
