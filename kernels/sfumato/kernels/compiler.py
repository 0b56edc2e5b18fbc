"""Compiles a kernel's source for one GPU, on first use."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory

from sfumato.kernels.cache import cache_path, store
from sfumato.kernels.launch import KernelError

FOLDER = Path(__file__).parent
_FLAGS = ("--cubin", "--std=c++17", "--resource-usage")


def find_nvcc() -> str | None:
    """On the PATH, in the toolkit's usual place, or from the `nvidia-cuda-nvcc` package."""
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    folders = [*os.get_exec_path(), f"{toolkit}/bin"]
    folders.append(f"{sysconfig.get_path('platlib')}/nvidia/cu13/bin")
    return shutil.which("nvcc", path=os.pathsep.join(folders))


def compile_source(source: str, architecture: str) -> tuple[bytes, str]:
    """The machine code for an architecture such as sm_90, and the compiler's report on it."""
    if not (nvcc := find_nvcc()):
        raise KernelError("the CUDA kernels need nvcc: install the CUDA toolkit")
    with TemporaryDirectory() as scratch:
        out = Path(scratch, "kernels.cubin")
        command = [nvcc, *_FLAGS, f"-arch={architecture}", "-o", str(out), f"{FOLDER / source}.cu"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise KernelError(f"nvcc could not compile {source}.cu: {done.stderr.strip()}")
        return out.read_bytes(), done.stdout + done.stderr


def cubin(source: str, capability: tuple[int, int]) -> bytes:
    architecture = "sm_{}{}".format(*capability)
    texts = [path.read_bytes() for path in (FOLDER / f"{source}.cu", *sorted(FOLDER.glob("*.cuh")))]
    path = cache_path("kernels", f"{source}-{architecture}.cubin", texts, _FLAGS)
    if not path.is_file():
        store(path, compile_source(source, architecture)[0])
    return path.read_bytes()
