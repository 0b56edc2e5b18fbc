import numpy as np

from sfumato.training.occluders import Occluders
from sfumato.training.parsing_data import Labelled


def test_what_is_labelled_as_in_front_is_what_was_pasted():
    crops, hands = np.full((1, 256, 256, 3), 90, np.uint8), np.zeros((1, 256, 256), bool)
    hands[0, 100:160, 100:130] = True
    occluders = Occluders([Labelled(crops, hands, np.zeros((1, 2)), 1, hands=hands)], [])
    assert len(occluders.hands) == 1
    shares = []
    for seed in range(30):
        dark, light = (
            occluders.cover(
                np.random.default_rng(seed),
                np.full((128, 128, 3), grey, np.uint8),
                np.array([180, 130, 110]),
                70,
            )
            for grey in (0, 200)
        )
        through = light[0].astype(int) - dark[0]
        assert through[dark[1] > 0.99].max(initial=0) <= 3
        assert through[dark[1] < 0.01].min() > 90
        shares.append(dark[1][30:110, 30:98].mean())
    assert 0.05 < np.mean(shares) < 0.4
