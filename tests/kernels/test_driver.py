import ctypes
import subprocess

import pytest

from sfumato.kernels import driver
from sfumato.kernels.compiler import find_nvcc
from sfumato.kernels.launch import KernelError, Launch, pack
from tests.kernels.host import EMULATION


@pytest.mark.skipif(not find_nvcc(), reason="nvcc is not installed")
def test_launches_reach_a_driver_built_on_the_real_header(tmp_path, monkeypatch):
    library = str(tmp_path / "libdouble.so")
    flags = [
        "--shared",
        "-Xcompiler=-fPIC",
        "--cudart=none",
        "--cudadevrt=none",
        "--no-device-link",
    ]
    subprocess.run([find_nvcc(), *flags, "-o", library, EMULATION / "driver.cpp"], check=True)
    monkeypatch.setattr(driver, "LIBRARY", library)
    monkeypatch.setattr(driver, "cubin", lambda source, capability: b"co\0de")
    last_launch = ctypes.CDLL(library).last_launch
    last_launch.restype = ctypes.c_char_p
    launcher = driver.Launcher(0, (9, 0))
    launch = Launch("compose", "fill", (2, 3, 4), (32, 8, 1), pack("2i", 0, -7))

    launcher.launch(launch, 0x7F0000000010)
    with pytest.raises(KernelError, match="cuModuleGetFunction failed with CUDA_ERROR_NOT_FOUND"):
        launcher.launch(launch._replace(kernel="other"), 0)

    assert driver.has_driver()
    assert last_launch() == b"2 3 4, 32 8 1, 0x7f0000000010, 0 -7"
