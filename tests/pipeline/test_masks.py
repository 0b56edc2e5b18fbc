from dataclasses import replace

import numpy as np
import pytest

from sfumato.benchmarks.recall.cases import rolled
from sfumato.evaluation.onnx_models import FaceModel
from sfumato.evaluation.views import View, find_subject
from sfumato.media.codec import decode_image
from sfumato.pipeline import Engine, Job, Options, Stream
from sfumato.pipeline.compose.masks import MASK_GREY
from sfumato.pipeline.geometry import FFHQ_XY
from tests.pipeline.scenes import KEY, inside, intercept, is_masked, protect, scene


@pytest.fixture(scope="module")
def masking():
    """An engine that masks each face that it is given, and finds no other."""
    with (
        Engine(backend="cpu", max_faces=0, lazy=True) as engine,
        pytest.MonkeyPatch.context() as patch,
    ):
        intercept(patch, engine, lambda _, __, maps: {k: v * 0 - 9 for k, v in maps.items()})
        yield engine


def noise(seed):
    return np.random.default_rng(seed).integers(0, 256, (240, 320, 3), np.uint8)


def masked(engine, picture, *landmarks_xy, stream=None, **options):
    return protect(engine, picture, stream, np.array(landmarks_xy), output="frame", **options)


PLACE = FFHQ_XY * 0.4 + (100, 60)  # Its box is 60 x 76 about (151, 117).
SIZES = [(0.05, 50.3, 40.6), (0.2, 100, 80), (0.7, -80, -20), (2.5, -160, -260)]


@pytest.mark.parametrize(("scale", "x", "y"), SIZES)
def test_no_pixel_of_a_face_has_any_effect_on_a_grey_box(masking, scale, x, y):
    picture, place = noise(0), FFHQ_XY * scale + (x, y)
    result = masked(masking, picture, place, mask="box")
    box = result.faces[0].box
    inside(picture, box)[:] = inside(noise(1), box)
    assert (inside(result.frame, box) == MASK_GREY).all()
    np.testing.assert_array_equal(masked(masking, picture, place, mask="box").frame, result.frame)


@pytest.mark.parametrize(("scale", "x", "y"), SIZES)
def test_faces_of_equal_mean_colours_get_equal_veils(masking, scale, x, y):
    picture, place = np.full((240, 320, 3), 100, np.uint8), FFHQ_XY * scale + (x, y)
    result = masked(masking, picture, place)
    box, ripple = result.faces[0].box, noise(0)[:, :160, None] // 16 * np.array([[1], [-1]])
    inside(picture, box)[:] = inside(100 + ripple.reshape(240, 320, 3), box)
    np.testing.assert_array_equal(masked(masking, picture, place).frame, result.frame)


def test_a_veil_is_a_tight_oval_of_the_four_colours_under_it(masking):
    colours = np.array([[(200, 40, 40), (40, 200, 40)], [(40, 40, 200), (200, 200, 40)]], np.uint8)
    picture = colours.repeat((117, 123), 0).repeat((151, 169), 1) + noise(0) // 32
    frame = masked(masking, picture, PLACE).frame
    assert abs(frame[np.ix_((80, 154), (122, 180))] - colours.astype(int)).max() < 32
    assert is_masked(frame, (121, 79, 60, 76))
    assert 1.5 < (frame != picture).any(2).sum() / (60 * 76) < 2.1


def test_an_eye_that_moves_under_a_veil_cannot_be_scanned(masking):
    stream, frames = Stream(), []
    for x in range(122, 172, 4):
        picture = np.full((240, 320, 3), 102, np.uint8)
        picture[100:107, x : x + 9] = 0
        frames.append(masked(masking, picture, PLACE, stream=stream).frame)
    assert not np.ptp(frames, axis=0).any()


def test_a_veil_follows_a_change_of_light_slowly_and_in_steps(masking):
    stream, walls = Stream(), [np.full((240, 320, 3), n, np.uint8) for n in [100] + [150] * 15]
    levels = [masked(masking, wall, PLACE, stream=stream).frame[117, 151, 0] for wall in walls]
    assert levels[1] == 108 and set(levels) == set(range(100, 150, 8))


def test_a_veil_does_not_flicker_between_two_steps(masking):
    stream, walls = Stream(), [np.full((240, 320, 3), 101 + 5 * n, np.uint8) for n in (0, 1) * 8]
    frames = [masked(masking, wall, PLACE, stream=stream).frame for wall in walls]
    assert {frame[117, 151, 0] for frame in frames} == {100}


def test_overlapping_veils_merge_with_no_edge_between_them(masking):
    picture, places = np.full((240, 320, 3), 40, np.uint8), [PLACE, PLACE + np.array([60, 0])]
    picture[:, 181:] = 200
    one, other = (
        masked(masking, picture, *both).frame.astype(int) for both in (places, places[::-1])
    )
    assert abs(one - other)[90:145, 125:235].max() <= 8
    assert abs(np.diff(one[117, 125:235, 0])).max() <= 8


@pytest.mark.parametrize("degrees", [0, 45, 90, 135])
def test_a_doubtful_face_is_veiled_whole_at_any_roll(engine, portraits, monkeypatch, degrees):
    monkeypatch.setattr("sfumato.pipeline.find.verify._SCORES", (0, 0.2, 0.35, 0.36, 0.37))
    portrait = rolled(portraits[0], np.array([127.5, 127.5]), degrees, 1, 256)
    picture = scene((portrait, 112, 32, 256))
    frame = protect(engine, picture, output="frame").frame
    upright = rolled(frame, np.array([239.5, 159.5]), -degrees, 1, 256)
    assert is_masked(upright, (64, 76, 128, 152))


@pytest.mark.parametrize(
    ("shift", "cover", "veiled"), [(4, "head", False), (45, "head", True), (4, "face", True)]
)
def test_a_face_behind_a_new_head_gets_a_veil_only_if_it_shows(
    engine, portraits, monkeypatch, shift, cover, veiled
):
    monkeypatch.setattr(engine, "_setup", replace(engine._setup, max_faces=1))
    picture = scene((portraits[1], 160 + shift, 80, 160), (portraits[0], 160, 80, 160))
    front = FFHQ_XY * 160 / 256 + (160, 80)
    behind = front + np.array([shift, 0])
    wish = {"mode": "pseudonym", "key": KEY, "subject_id": "a", "cover": cover}
    result = masked(engine, picture, front, behind, **wish)
    assert [face.status for face in result.faces] == ["protected", "masked"]
    monkeypatch.setattr("sfumato.pipeline.compose.mask", lambda *_: None)
    assert (result.frame != masked(engine, picture, front, behind, **wish).frame).any() == veiled


@pytest.mark.slow
def test_a_matcher_names_veiled_faces_no_better_than_chance(engine, masking, shared):
    matcher = FaceModel(str(shared / "models/mobilefacenet-casia.onnx"), 1)
    people = [sorted(one.glob("*.jpg")) for one in sorted((shared / "data/lfw-dev").glob("*/"))]
    enrolled, clear, veiled = [], [], []
    for paths in [own for own in people if len(own) > 1][:100]:
        first, second = (
            find_subject(engine.detect, decode_image(p.read_bytes())) for p in paths[:2]
        )
        frame = masked(masking, second.image, second.face.landmarks_xy).frame
        enrolled.append(unit(matcher(first)))
        clear.append(unit(matcher(second)))
        veiled.append(unit(matcher(View(frame, second.face))))
    named = [
        (np.inner(probes, enrolled).argmax(1) == range(100)).sum() for probes in (clear, veiled)
    ]
    assert named[0] > 90 and named[1] <= 4  # Chance names one, and over four once in 300 runs.


def unit(vector):
    return vector / np.linalg.norm(vector)


def test_a_face_that_runs_out_of_the_picture_leaves_no_mask_across_it(engine, portraits):
    stream, options, empty = Stream(), Options(output="frame"), scene(size=(640, 320))
    frames = [scene((portraits[0], x, 100, 120), size=(640, 320)) for x in range(380, 521, 28)]
    jobs = [Job(frame, options, stream) for frame in [*frames, *[empty] * 15]]
    last = engine.process(jobs)[-1]
    assert not last.faces and (last.frame == empty).all()
