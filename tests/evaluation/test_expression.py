import numpy as np
import pytest

from sfumato.evaluation.expression import following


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
