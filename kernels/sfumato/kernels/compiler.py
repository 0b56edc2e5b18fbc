"""Compiles a kernel's source for one GPU with NVRTC, on first use."""

import ctypes
import sys
from contextlib import suppress
from ctypes import byref, c_char_p, c_size_t, c_void_p
from functools import cache
from pathlib import Path

from sfumato.kernels.cache import cache_path, store
from sfumato.kernels.launch import KernelError

FOLDER = Path(__file__).parent
_FLAGS = ("--std=c++17", "--ptxas-options=-v")


@cache
def _nvrtc() -> ctypes.CDLL:
    """From NVIDIA's Python package, or else from wherever the loader finds CUDA 13's."""
    packaged = (p for root in sys.path for p in Path(root).glob("nvidia/*/lib/libnvrtc.so.*"))
    try:
        if not (path := next(packaged, None)):
            return ctypes.CDLL("libnvrtc.so.13")
        for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
            ctypes.CDLL(str(builtins))  # NVRTC asks for this by name, and does not look beside it.
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise KernelError(
            f"the CUDA kernels need the package nvidia-cuda-nvrtc: {error}"
        ) from error


def _texts(source: str) -> dict[bytes, bytes]:
    """The source and then every header, by name."""
    paths = FOLDER / f"{source}.cu", *sorted(FOLDER.glob("*.cuh"))
    return {path.name.encode(): path.read_bytes() for path in paths}


def _array(strings: list[bytes]) -> ctypes.Array[c_char_p]:
    return (c_char_p * len(strings))(*strings)


def _fetch(program: c_void_p, part: str) -> bytes:
    size = c_size_t()
    getattr(_nvrtc(), f"nvrtcGet{part}Size")(program, byref(size))
    content = ctypes.create_string_buffer(size.value)
    getattr(_nvrtc(), f"nvrtcGet{part}")(program, content)
    return content.raw


def compile_source(source: str, architecture: str) -> tuple[bytes, str]:
    """The machine code for an architecture such as sm_90, and the compiler's report on it."""
    (name, *names), (text, *headers) = zip(*_texts(source).items(), strict=True)
    flags = [flag.encode() for flag in (*_FLAGS, f"--gpu-architecture={architecture}")]
    nvrtc, program = _nvrtc(), c_void_p()
    nvrtc.nvrtcCreateProgram(byref(program), text, name, len(names), _array(headers), _array(names))
    try:
        failed = nvrtc.nvrtcCompileProgram(program, len(flags), _array(flags))
        report = _fetch(program, "ProgramLog").decode(errors="replace").strip("\0\n")
        if failed:
            raise KernelError(f"NVRTC could not compile {source}.cu for {architecture}: {report}")
        return _fetch(program, "CUBIN"), report
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))


def cubin(source: str, capability: tuple[int, int]) -> bytes:
    architecture = "sm_{}{}".format(*capability)
    path = cache_path("kernels", f"{source}-{architecture}.cubin", _texts(source), _FLAGS)
    if path.is_file():
        return path.read_bytes()
    code = compile_source(source, architecture)[0]
    with suppress(OSError):  # With no writable cache, each start compiles.
        store(path, code)
    return code
