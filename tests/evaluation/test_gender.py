import numpy as np
import pytest

from sfumato.evaluation.gender import equal_error


@pytest.mark.parametrize(
    ("men", "women", "error"),
    [
        ([2, 3], [0, 1], 0),
        ([0, 1], [2, 3], 1),
        ([1, 1], [1, 1, 1], 0.5),
        ([2.5, 4, 5, 6], [0, 1, 2, 3], 0.25),
        ([], [1], np.nan),
    ],
)
def test_equal_error(men, women, error):
    assert equal_error(np.array(men), np.array(women)) == pytest.approx(error, nan_ok=True)
