import numpy as np
import pytest

from sfumato.pipeline import Engine, Job, Options, Reason, Stream
from sfumato.pipeline.compose.masks import MASK_GREY
from sfumato.pipeline.geometry import FFHQ_XY
from tests.pipeline.scenes import inside, intercept, is_masked, protect, scene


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


@pytest.mark.parametrize("mask", ["soft", "box"])
@pytest.mark.parametrize(
    ("scale", "x", "y"), [(0.05, 50.3, 40.6), (0.2, 100, 80), (0.7, -80, -20), (2.5, -160, -260)]
)
def test_no_pixel_of_a_face_has_any_effect_on_its_mask(masking, mask, scale, x, y):
    wish = {"landmarks_xy": FFHQ_XY[None] * scale + (x, y), "output": "frame", "mask": mask}
    picture = noise(0)
    result = protect(masking, picture, **wish)
    box = result.faces[0].box
    inside(picture, box)[:] = inside(noise(1), box)
    assert is_masked(result.frame, box)
    np.testing.assert_array_equal(protect(masking, picture, **wish).frame, result.frame)


def test_a_soft_mask_is_an_oval_in_the_scenes_colour_and_a_box_is_grey(masking):
    wall = np.full((240, 320, 3), (60, 200, 60), np.uint8)
    wish = {"landmarks_xy": FFHQ_XY[None] * 0.4 + (100, 60), "output": "frame"}
    soft, box = (protect(masking, wall, **wish, **kind).frame for kind in ({}, {"mask": "box"}))
    changed = [(frame != wall).any(2).sum() for frame in (soft, box)]
    assert 0.6 < changed[0] / changed[1] < 0.85
    red, green, _ = soft[117, 151].astype(int)
    assert green > red + 20 and (box[117, 151] == MASK_GREY).all()
    assert len(np.unique(soft[117, :, 1])) > 5 and len(np.unique(box[117, :, 1])) == 2


def test_a_soft_mask_does_not_flicker_with_its_surroundings(masking):
    stream, wish = Stream(), {"landmarks_xy": FFHQ_XY[None] * 0.4 + (100, 60), "output": "frame"}
    walls = [np.full((240, 320, 3), level, np.uint8) for level in (100, 130)]
    first, second = (int(protect(masking, w, stream, **wish).frame[117, 151, 0]) for w in walls)
    assert 0 < second - first <= 3


def test_a_face_that_runs_out_of_the_picture_leaves_no_mask_across_it(engine, portraits):
    stream, options, empty = Stream(), Options(output="frame"), scene(size=(640, 320))
    frames = [scene((portraits[0], x, 100, 120), size=(640, 320)) for x in range(380, 521, 28)]
    jobs = [Job(frame, options, stream) for frame in [*frames, *[empty] * 15]]
    last = engine.process(jobs)[-1]
    assert [face.reason for face in last.faces] == [Reason.LOST]
    assert is_masked(last.frame, last.faces[0].box)
    assert (last.frame[:, :480] == empty[:, :480]).all()
