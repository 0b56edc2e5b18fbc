import numpy as np

from sfumato.evaluation.skin_tone import tone_disclosure


def test_an_opposite_tone_tells_as_much_as_the_same_and_a_random_one_nothing():
    real, unrelated = np.random.default_rng(0).uniform(20, 80, (2, 300))
    people, opposite = np.arange(300), 100 - real
    opposite[:5] = np.nan
    same, flipped, blind = (
        tone_disclosure(real, new, people) for new in (real, opposite, unrelated)
    )
    assert (same["auc"], flipped["auc"], flipped["disclosure"]) == (1, 0, 1)
    assert blind["disclosure"] < 0.58 and tone_disclosure(real, real * np.nan, people) is None
