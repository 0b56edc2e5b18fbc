import cv2
import numpy as np
import pytest

from sfumato.kernels.warp import resample, thumbnail


@pytest.mark.parametrize("scale", [0.5, 0.2, 0.07])
def test_a_thumbnail_shows_what_resampling_does(scale):
    coarse = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    picture = cv2.resize(coarse, (400, 400), interpolation=cv2.INTER_CUBIC)
    transform = np.array([[scale, 0, -2.3], [0, scale, -1.6]])
    quick, exact = (cut(picture, transform, (15, 21)) for cut in (thumbnail, resample))
    assert np.abs(quick.astype(int) - exact).mean() < 5 < exact.std()
