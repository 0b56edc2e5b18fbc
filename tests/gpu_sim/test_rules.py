"""The stand-in driver enforces each rule that it claims to."""

import ctypes
import signal
import subprocess
import sys

import numpy as np
import pytest
from pycuda import driver

from sfumato.kernels.driver import Launcher
from sfumato.kernels.launch import KernelError
from sfumato.kernels.rows import copy_rows
from tests.gpu_sim.standin import ILLEGAL_ADDRESS, library

DROP_A_POOLED_BLOCK = """
from pycuda import driver
driver.init()
context = driver.Device(0).retain_primary_context()
context.push()
block = driver.DeviceMemoryPool().allocate(256)
context.pop()
del block
"""


@pytest.fixture
def stream(panel):
    driver.init()
    context = driver.Device(0).retain_primary_context()
    context.push()
    yield driver.Stream()
    panel.fault = 0
    context.pop()


def copy(stream, source, target, words):
    (launch,) = copy_rows([(int(source), int(target), words)])
    Launcher(0, (9, 0)).launch(launch, stream.handle)


def test_calls_need_a_current_context():
    address = ctypes.c_void_p()
    for status in (
        library.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(256)),
        library.cuStreamSynchronize(None),
        library.cuLaunchKernel(*[None] * 11),
    ):
        assert status == 201


def test_the_real_pycuda_aborts_when_a_pooled_block_is_dropped_with_no_context():
    done = subprocess.run([sys.executable, "-c", DROP_A_POOLED_BLOCK], capture_output=True)
    assert done.returncode == -signal.SIGABRT and b"no currently active context" in done.stderr


def test_work_waits_for_a_synchronise_and_fresh_memory_is_nan(stream):
    first, second = driver.mem_alloc(256), driver.mem_alloc(256)
    sent, back = driver.pagelocked_zeros(32, np.float32), driver.pagelocked_zeros(64, np.float32)
    driver.memcpy_htod_async(first, sent, stream)
    copy(stream, first, second, 64)
    driver.memcpy_dtoh_async(back, second, stream)
    assert np.isnan(back).all()
    stream.synchronize()
    assert np.isnan(back).tolist() == [False] * 32 + [True] * 32


def test_a_copy_needs_pinned_memory_and_a_live_allocation_that_holds_it(stream):
    block, pinned = driver.mem_alloc(256), driver.pagelocked_zeros(256, np.uint8)
    address = int(block)
    for target, source in ((address, np.zeros(256, np.uint8)), (address + 1, pinned)):
        with pytest.raises(driver.LogicError, match="INVALID_VALUE"):
            driver.memcpy_htod_async(target, source, stream)
    block.free()
    with pytest.raises(driver.LogicError, match="INVALID_VALUE"):
        driver.memcpy_dtoh_async(pinned, address, stream)


@pytest.mark.parametrize("mistake", ["freed", "overrun"])
def test_a_kernel_that_strays_faults_for_good(stream, panel, mistake):
    source, target = driver.mem_alloc(512), driver.mem_alloc(256)
    address = int(target)
    if mistake == "freed":
        target.free()
    copy(stream, source, address, 64 if mistake == "freed" else 65)
    for call in (stream.synchronize, lambda: driver.mem_alloc(256)):
        with pytest.raises(driver.Error, match="ILLEGAL_ADDRESS"):
            call()
    assert panel.fault == ILLEGAL_ADDRESS
    panel.fault = 0


@pytest.mark.parametrize("direction", ["up", "down"])
def test_pinned_memory_must_not_be_reused_in_flight(stream, panel, direction):
    block, pinned = driver.mem_alloc(256), driver.pagelocked_zeros(256, np.uint8)
    if direction == "up":
        driver.memcpy_htod_async(block, pinned, stream)
    else:
        driver.memcpy_dtoh_async(pinned, block, stream)
    pinned[7] = 1
    with pytest.raises(driver.Error, match="ILLEGAL_STATE"):
        stream.synchronize()
    panel.fault = 0


def test_a_launch_needs_a_live_stream_and_machine_code_that_holds_the_kernel(stream):
    (launch,) = copy_rows([(0, 0, 1)])
    with pytest.raises(KernelError, match="cuLaunchKernel failed with CUDA_ERROR_INVALID_HANDLE"):
        Launcher(0, (9, 0)).launch(launch, 0)
    with pytest.raises(KernelError, match="cuModuleGetFunction failed with CUDA_ERROR_NOT_FOUND"):
        Launcher(0, (9, 0)).launch(launch._replace(kernel="warp"), stream.handle)
    with pytest.raises(driver.Error, match="INVALID_IMAGE"):
        driver.module_from_buffer(b"no machine code".ljust(64))
