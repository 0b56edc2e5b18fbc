"""Builds the stand-ins for NVIDIA's libraries: python -m tests.gpu_sim.libraries OUT INCLUDE."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from tests.kernels.host import build_kernels

HERE = Path(__file__).parent
_NOT_SUPPORTED = 801


def _installed(package, pattern):
    return next(Path(find_spec(package).origin).parent.glob(pattern))


def _undefined(library, pattern):
    listing = subprocess.check_output(["nm", "-D", "--undefined-only", library], text=True)
    return set(re.findall(rf" U ({pattern})(?:@|$)", listing, re.M))


def _build(path, include, symbols, answer=0, source=None):
    """Each of `symbols` that `source` leaves out only returns `answer`."""
    stubs = "".join(
        f'extern "C" __attribute__((weak)) long {name}() {{ return {answer}; }}\n'
        for name in sorted(symbols)
    )
    command = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-Wno-deprecated-declarations"]
    command += [f"-I{include}", "-Wl,-rpath,$ORIGIN,--default-symver", f"-Wl,-soname,{path.name}"]
    command += ["-o", path, *([HERE / source] if source else []), "-xc++", "-"]
    subprocess.run(command, input=stubs, text=True, check=True)


def build(out, include):
    out.mkdir(parents=True, exist_ok=True)
    build_kernels(out / "libkernels.so")
    pycuda = _installed("pycuda", "_driver*.so")
    provider = _installed("onnxruntime", "capi/libonnxruntime_providers_cuda.so")
    bindings = _installed("tensorrt_bindings", "tensorrt.so")
    driver = _undefined(pycuda, r"cu[A-Z]\w+") | _undefined(provider, r"cu[A-Z]\w+")
    driver.add("cuGetExportTable")  # NVRTC asks for it, to use the driver's cache.
    _build(out / "libcuda.so.1", include, driver, _NOT_SUPPORTED, "driver.cpp")
    # The provider looks cuDNN's functions up by name.
    cudnn = {
        name.decode() for name in re.findall(rb"\0(cudnn[A-Z]\w+)(?=\0)", provider.read_bytes())
    }
    runtime = _undefined(provider, r"_*cuda\w+")
    for name, symbols in (("libcudart.so.13", runtime), ("libcudnn.so.9", cudnn)):
        _build(out / name, include, symbols, source="cudart.cpp")
    for name, symbols in {
        "libcublas.so.13": _undefined(provider, r"cublas(?!Lt)\w+"),
        "libcublasLt.so.13": _undefined(provider, r"cublasLt\w+"),
        "libcurand.so.10": _undefined(provider, r"curand\w+"),
        "libnvinfer.so.11": _undefined(bindings, r"\w*(?:INTERNAL|Plugin|NvOnnx)\w*"),
        "libnvinfer_plugin.so.11": (),
        "libnvonnxparser.so.11": (),
    }.items():
        _build(out / name, include, symbols)


if __name__ == "__main__":
    build(*map(Path, sys.argv[1:]))
