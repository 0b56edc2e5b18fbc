import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from sfumato.evaluation.leak import leak
from sfumato.evaluation.similarity import open_lpips, parsing_agreement, pixel_errors, ssim
from tests.evaluation.toys import portrait

FACE = portrait(1)


@pytest.mark.parametrize(
    "disguise",
    [
        np.fliplr,
        lambda face: 255 - face,
        lambda face: face // 3 + 100,
        lambda face: np.roll(face, (6, -8), (0, 1)),
        lambda face: cv2.warpAffine(face, cv2.getRotationMatrix2D((128, 150), 4, 1.08), (256, 256)),
    ],
    ids=["mirror", "negative", "faded", "shifted", "turned"],
)
def test_leak_sees_through_cheap_disguises(disguise):
    assert leak(FACE, disguise(FACE)) > 0.9


def test_leak_is_low_for_another_inner_face_in_the_same_surround():
    other = FACE.copy()
    other[80:224, 64:192] = portrait(3)[80:224, 64:192]
    assert leak(FACE, other) < 0.4


def test_a_flat_picture_leaks_nothing():
    flat = np.full_like(FACE, 90)
    assert leak(FACE, flat) == leak(flat, FACE) == 0


def test_leak_refuses_a_picture_of_another_size():
    with pytest.raises(ValueError, match="256 x 256"):
        leak(FACE, FACE[:200])


def test_ssim_of_one_window_follows_its_definition():
    first, second = FACE[100:111, 100:111, 1], portrait(1, 5)[100:111, 100:111, 1]
    bell = np.exp(-((np.arange(11) - 5) ** 2) / (2 * 1.5**2))
    weights, values = np.outer(bell, bell).ravel(), np.stack([first.ravel(), second.ravel()]) / 255
    a, b = np.average(values, 1, weights)
    spread = np.cov(values, aweights=weights, ddof=0)
    expected = (2 * a * b + 1e-4) / (a * a + b * b + 1e-4)
    expected *= (2 * spread[0, 1] + 9e-4) / (spread.trace() + 9e-4)
    assert ssim(first, second) == pytest.approx(expected, abs=1e-4)


def test_pixel_errors_do_not_wrap_around():
    dark, half_lit = np.zeros((2, 2, 3), np.uint8), np.zeros((2, 2, 3), np.uint8)
    half_lit[0] = 255
    assert pixel_errors(dark, half_lit) == pytest.approx({"mae": 0.5, "rmse": 0.5**0.5})


def test_parsing_measures_skip_classes_that_are_absent():
    original, protected = np.array([0, 0, 0, 18], np.uint8), np.array([0, 0, 18, 18], np.uint8)
    expected = {"pa": 3 / 4, "mpa": 5 / 6, "miou": 7 / 12, "fwiou": 5 / 8}
    assert parsing_agreement(original, protected) == pytest.approx(expected)


def test_lpips_gets_channels_first_batches_from_minus_one_to_one(monkeypatch):
    pytest.importorskip("torch")
    red_difference = SimpleNamespace(LPIPS=lambda **_: lambda a, b: (b - a)[0, 0].mean())
    monkeypatch.setitem(sys.modules, "lpips", red_difference)
    black = np.zeros_like(FACE)
    assert open_lpips()(black, black + np.uint8([255, 0, 0])) == 2
