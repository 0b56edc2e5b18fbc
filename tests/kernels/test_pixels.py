import numpy as np
import pytest

from sfumato.benchmarks.gpu.agreement import compare_candidates, compare_pixels
from sfumato.kernels.warp import resample
from sfumato.runtime.backends.gpu import GpuPixels
from sfumato.runtime.errors import ModelError
from tests.runtime.doubles import machine
from tests.runtime.doubles.host import HostDevice


@pytest.fixture
def backend():
    return GpuPixels(HostDevice())


def test_the_host_build_matches_the_references(backend):
    assert not machine.failures([*compare_pixels(backend), *compare_candidates(backend)])


@pytest.mark.parametrize("block", [2, 3, 4, 5, 6])
def test_shrinking_by_a_whole_factor_gives_the_means_of_blocks(block):
    picture = np.random.default_rng(0).integers(0, 256, (7 * block, 9 * block, 3), np.uint8)
    shift = (1 / block - 1) / 2
    small = resample(picture, np.array([[1 / block, 0, shift], [0, 1 / block, shift]]), (9, 7))
    assert np.abs(small - picture.reshape(7, block, 9, block, 3).mean((1, 3))).max() <= 0.51


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_detector_map_that_is_not_finite_is_an_error(backend, engine, value):
    maps = [np.full((2, 16, side, side), -9, np.float32) for side in (4, 2, 1)]
    maps[1][1, 15, 1, 0] = value
    for each in (backend, engine.backend):
        with pytest.raises(ModelError, match="not finite"):
            each.candidates([[each.upload(level) for level in maps]], 0.2)


def test_a_warp_that_is_a_tenth_of_a_pixel_off_is_noticed(backend, monkeypatch):
    warp, slip = backend.warp, [[0, 0, 0.1], [0, 0, 0]]
    monkeypatch.setattr(
        backend, "warp", lambda f, ts, *rest: warp(f, [t + slip for t in ts], *rest)
    )
    failed = {
        failure.subject.split(",")[0] for failure in machine.failures(compare_pixels(backend))
    }
    assert failed == {"warp", "resize"}


def test_a_patch_that_is_not_finite_still_covers_the_face(backend):
    frame = backend.upload(np.full((9, 9, 3), 200, np.uint8))
    patch = backend.upload(np.full((1, 3, 9, 9), np.nan, np.float32))
    backend.compose(frame, patch, backend.upload(np.ones((1, 1, 9, 9), np.float32)), np.eye(2, 3))
    assert not backend.download(frame).any()


def test_buffers_that_a_kernel_would_overrun_are_refused(backend):
    frame = backend.upload(np.zeros((9, 9, 3), np.uint8))
    grey = backend.upload(np.zeros((1, 1, 9, 9), np.float32))
    for call in (
        lambda: backend.quantise(grey),
        lambda: backend.warp([grey], [np.eye(2, 3)], (4, 4)),
        lambda: backend.fill(frame, (5, 5, 5, 5), 0),
        lambda: backend.stack([grey, backend.upload(np.zeros((1, 1, 9, 10), np.float32))]),
    ):
        with pytest.raises(ModelError, match=r"is not|inside the frame"):
            call()
