import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sfumato.benchmarks.gpu.agreement import compare_candidates, compare_pixels
from sfumato.runtime.backends.gpu import GpuPixels
from sfumato.runtime.errors import BackendError, ModelError
from sfumato.runtime.gpu import device, frames
from sfumato.runtime.gpu.pycuda_device import PycudaDevice
from tests.gpu_sim.standin import ILLEGAL_ADDRESS
from tests.runtime.doubles.machine import failures


@pytest.fixture
def backend():
    opened = GpuPixels(PycudaDevice())
    yield opened
    opened.close()


def test_kernels_launched_through_the_driver_match_the_references(backend):
    assert not failures([*compare_pixels(backend), *compare_candidates(backend)])


def test_transfers_survive_running_out_of_pinned_memory(backend, monkeypatch):
    monkeypatch.setattr(device, "CHUNK_BYTES", 2**19)
    monkeypatch.setattr(device, "MOST_CHUNKS", 3)
    noise = np.random.default_rng(0)
    frames = [noise.integers(0, 256, (side, 333, 3), np.uint8) for side in (500, 700, 2500, 1)]
    frames.append(frames[0][::-1, ::2])
    buffers = [backend.copy(backend.upload(frame)) for frame in frames]
    for frame, found in zip(frames, backend.download_all(buffers), strict=True):
        np.testing.assert_array_equal(found, frame)


def test_a_large_batch_goes_up_and_down_with_one_wait_and_reuses_its_memory(backend, panel):
    frame = np.ones((720, 1280, 3), np.uint8)
    for allocations in (40, 0):
        before = panel.synchronisations, panel.allocations
        assert all(
            f.all() for f in backend.download_all([backend.upload(frame) for _ in range(40)])
        )
        assert (panel.synchronisations - before[0], panel.allocations - before[1]) == (
            1,
            allocations,
        )


@pytest.mark.filterwarnings("error")
def test_any_thread_may_work_drop_a_buffer_or_close(backend, panel, capfd):
    held = panel.held

    def echo(value):
        return backend.download(backend.copy(backend.upload(np.full((99, 99, 3), value, np.uint8))))

    with ThreadPoolExecutor(4) as pool:
        assert [set(frame.flat) for frame in pool.map(echo, range(40))] == [{n} for n in range(40)]
        kept = backend.upload(np.ones(9))
        pool.submit(backend.close).result()
    del kept
    assert panel.held == held and not capfd.readouterr().err
    with pytest.raises(BackendError, match="closed"):
        echo(0)


def test_a_lent_frame_goes_up_in_place_and_is_not_lent_again_until_it_has(backend, monkeypatch):
    monkeypatch.setattr(frames, "MOST_BYTES", 3 * 1024)

    def decode(value):
        frame = backend.frame_memory(1023).reshape(11, 31, 3)
        frame[:] = value
        return frame

    with ThreadPoolExecutor(1) as decoder, monkeypatch.context() as patch:
        patch.setattr(backend.device, "_stage", None)
        buffers = [backend.upload(decoder.submit(decode, value).result()) for value in range(3)]
    assert backend.frame_memory(1023) is None
    assert [set(frame.flat) for frame in backend.download_all(buffers)] == [{0}, {1}, {2}]
    kept = decode(7)
    backend.close()
    assert set(kept.flat) == {7} and backend.frame_memory(1023) is None


def test_a_full_device_gives_up_idle_blocks_and_then_fails_one_call(backend, panel):
    gc.collect()
    panel.memory = panel.held + 2**20
    backend.upload(np.ones(2**19, np.uint8))
    large = backend.upload(np.ones(2**20, np.uint8))
    with pytest.raises(ModelError, match="OUT_OF_MEMORY"):
        backend.upload(np.ones(1))
    assert backend.download(large).all()


def test_a_fault_on_the_device_is_final(backend, panel):
    frame = backend.upload(np.ones((2, 2, 3), np.uint8))
    for panel.fault in (ILLEGAL_ADDRESS, 0):
        with pytest.raises(BackendError, match=r"lost during a download: .*ILLEGAL_ADDRESS"):
            backend.download(frame)
