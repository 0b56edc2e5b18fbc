"""Runs launches on the host, with the kernels' own source built by g++."""

import ctypes
import shutil
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import SkipTest

from sfumato.kernels.compiler import FOLDER

SOURCES = sorted(path.stem for path in FOLDER.glob("*.cu"))
EMULATION = Path(__file__).with_name("emulation")
_FAULTS = {1: "its struct has another size", 2: "its threads part ways at a barrier"}


def build_kernels(out):
    text = "".join(f'#include "{name}"\n' for name in ["threads.h", *(f"{s}.cu" for s in SOURCES)])
    # A GPU faults on a misaligned 16-byte access, which the host would let pass.
    flags = ["-O2", "-fno-strict-aliasing", "-fsanitize=alignment", "-fno-sanitize-recover"]
    flags += ["-std=c++17", "-shared", "-fPIC", f"-I{EMULATION}", f"-I{FOLDER}"]
    subprocess.run(["g++", *flags, "-o", out, "-xc++", "-"], input=text, text=True, check=True)
    return out


@cache
def _kernels():
    if not shutil.which("g++"):
        raise SkipTest("the host build needs g++")  # The offline rehearsal has no pytest.
    with TemporaryDirectory() as folder:
        return ctypes.CDLL(build_kernels(f"{folder}/kernels.so"))


def run_on_host(launch):
    text = (FOLDER / f"{launch.source}.cu").read_text()
    assert f"KERNEL({launch.kernel}," in text
    assert all(type(size) is int and size > 0 for size in (*launch.grid, *launch.block))
    assert max(launch.grid[1:]) < 2**16 and len(launch.arguments) <= 4096
    assert launch.block[0] * launch.block[1] == 256 and launch.block[2] == 1
    fault = getattr(_kernels(), launch.kernel)(
        (ctypes.c_uint * 6)(*launch.grid, *launch.block),
        launch.arguments,
        ctypes.c_size_t(len(launch.arguments)),
        ctypes.c_bool("__syncthreads" in text),
    )
    assert not fault, f"{launch.kernel}: {_FAULTS[fault]}"
