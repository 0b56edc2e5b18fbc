from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sfumato.runtime.errors import BackendError, ModelError
from tests.runtime.doubles import machine


@pytest.fixture
def driver(monkeypatch, tmp_path):
    return machine.install(monkeypatch, tmp_path)


def test_transfers_survive_wrapping_round_the_pinned_buffer(driver):
    backend, noise = machine.open_pixels(), np.random.default_rng(0)
    frames = [noise.integers(0, 256, (side, 333, 3), np.uint8) for side in (500, 700, 2500, 1)]
    frames.append(frames[0][::-1, ::2])
    buffers = [backend.copy(backend.upload(frame)) for frame in frames]
    for frame, found in zip(frames, [backend.download(b) for b in buffers], strict=True):
        np.testing.assert_array_equal(found, frame)


def test_threads_take_turns_and_leave_no_context_pushed(driver):
    backend = machine.open_pixels()

    def echo(value):
        return backend.download(backend.copy(backend.upload(np.full((99, 99, 3), value, np.uint8))))

    with ThreadPoolExecutor(4) as pool:
        assert [set(frame.flat) for frame in pool.map(echo, range(40))] == [{n} for n in range(40)]
    backend.close()
    assert driver.pushed_by == []
    with pytest.raises(BackendError, match="closed"):
        echo(0)


def test_running_out_of_memory_fails_one_call(driver):
    backend, frame = machine.open_pixels(), np.ones((2, 2, 3), np.uint8)
    driver.full = True
    with pytest.raises(ModelError, match="out of memory"):
        backend.upload(frame)
    driver.full = False
    assert backend.download(backend.upload(frame)).all()


def test_a_fault_on_the_device_is_final(driver):
    backend = machine.open_pixels()
    frame = backend.upload(np.ones((2, 2, 3), np.uint8))
    for driver.fault in ("an illegal memory access", None):
        with pytest.raises(BackendError, match="lost during a download: an illegal memory access"):
            backend.download(frame)
    backend.close()
    assert driver.pushed_by == []
