import numpy as np
import pytest

from sfumato.evaluation.expression import following, jaw_gap


def test_a_half_hearted_follower_a_contrary_one_and_a_frozen_face():
    real = np.random.default_rng(0).random((50, 3))
    new = real * (0.5, -1, 0) + 0.25
    new[0] = np.nan
    figures = [tuple(part.values()) for part in following(real, new).values()]
    np.testing.assert_allclose(figures, [(1, 0.5), (-1, 1), (0, 0)])


@pytest.mark.parametrize("shape", [(2, 3), (9, 1)], ids=["too few", "never read"])
def test_without_faces_there_is_no_figure(shape):
    real = np.ones(shape) if shape[1] == 3 else np.full(shape, np.nan)
    assert np.isnan(following(real, real)["lip_gap"]["correlation"])


def test_the_jaw_gap_is_in_eye_distances_and_leaves_out_unread_faces():
    real = np.zeros((4, 30))
    real[:, 3] = 50
    new = real + np.outer([1, 2, 3, np.nan], [0, 0, 0, 0, *[3, 4] * 13])
    assert jaw_gap(real, new) == pytest.approx({"faces": 3, "median": 0.2, "p90": 0.28})
    assert jaw_gap(real[3:], new[3:]) is None
