"""Faces cut from frames, other light, and visits, with the real engine."""

import numpy as np
import pytest

from sfumato.evaluation.lighting import Lighting, skin_distance
from sfumato.evaluation.protection import protect_photo
from sfumato.evaluation.settings import Settings
from sfumato.media.codec import encode_image
from sfumato.pipeline import Options
from tests.pipeline.scenes import difference, scene


@pytest.fixture
def specimen(engine, portraits, tmp_path):
    path = tmp_path / "photo.png"
    path.write_bytes(encode_image(scene((portraits[3], 112, 32, 256)), "png"))

    def protected(output, **settings):
        options = Options(output=output)
        return protect_photo(path, engine, None, Settings(data=path, options=options, **settings))

    return protected


def test_skin_distance_is_in_lab_units_and_looks_only_at_skin():
    black, white = np.zeros((256, 256, 3), np.uint8), np.full((256, 256, 3), 255, np.uint8)
    assert skin_distance(black, white) == pytest.approx(100, abs=0.1)
    hairy = white.copy()
    hairy[:80] = hairy[:, :80] = hairy[180:] = 0
    assert skin_distance(hairy, white) == 0


def test_a_face_cut_from_a_dim_frame_is_new_and_lit_as_the_real_one(specimen):
    frame, crop = (specimen(output, lighting=Lighting.DIM) for output in ("frame", "crops"))
    assert frame.views["protected"].image.shape == (320, 480, 3)
    assert difference(frame.before, frame.after) > 5
    assert skin_distance(frame.before, frame.after) < 8 < skin_distance(crop.before, crop.after)


def test_a_pass_by_gives_a_single_frames_crop_and_another_for_the_visit(specimen):
    views = specimen("crops", visits=True).views
    assert 0.2 < difference(views["single_frame"].image, views["visit"].image) < 25
