import numpy as np

from sfumato.benchmarks.quality.pseudonyms import from_known_pairs, linked


def test_the_attacks_break_a_bare_rotation_and_not_unrelated_faces():
    rng = np.random.default_rng(0)
    known, people, strangers = rng.standard_normal((3, 60, 16))
    turn = np.linalg.qr(rng.standard_normal((16, 16))).Q
    assert from_known_pairs((known, known @ turn), people, people @ turn) > 0.9
    assert from_known_pairs((known, strangers), people, people @ turn) < 0.15
    assert linked(people, people @ turn) > 0.9 and linked(people, strangers) < 0.15
