"""Chooses the back end."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from sfumato.kernels.driver import has_driver
from sfumato.runtime.errors import BackendError

if TYPE_CHECKING:  # The command line imports this for the names alone.
    from sfumato.runtime.backend import Backend
    from sfumato.runtime.bundle import Bundle

BACKENDS = ("auto", "cpu", "openvino", "cuda", "tensorrt", "torch")
ON_HOST = ("cpu", "openvino")  # These never use a GPU.
# In the order that `auto` tries them: each one's module, and the packages that it needs.
_ON_GPU = {
    "tensorrt": ("tensorrt", ("tensorrt", "pycuda")),
    "torch": ("torch_gpu", ("torch",)),
    "cuda": ("cuda", ("pycuda", "onnx")),
}
_log = logging.getLogger(__name__)


def open_backend(
    name: str, bundle: Bundle, threads: int | None = None, lazy: bool = False
) -> Backend:
    """A back end that was asked for and cannot start is an error, never a fallback.

    On the CPU, a `lazy` back end prepares each graph when it is first run.
    """
    if name not in BACKENDS:
        raise BackendError(f"there is no back end {name!r}: choose from {', '.join(BACKENDS)}")
    if name == "auto":
        return _choose(bundle, threads, lazy)
    if name == "cpu":
        from sfumato.runtime.backends.cpu import CpuBackend

        return CpuBackend(bundle, threads, lazy)
    if name == "openvino":
        if find_spec("openvino") is None:
            raise BackendError("the openvino back end needs openvino: run `pip install openvino`")
        from sfumato.runtime.backends.openvino import OpenVinoBackend

        return OpenVinoBackend(bundle, threads, lazy)
    if name == "torch" and not _torch_sees_gpu():
        from sfumato.runtime.backends.torch_cpu import TorchCpuBackend

        level = logging.WARNING if has_driver() else logging.INFO
        _log.log(level, "torch sees no CUDA device, so it runs on the CPU in eager fp32")
        return TorchCpuBackend(bundle, threads)
    return _open_gpu(name, bundle)


def missing_packages(name: str) -> list[str]:
    return [package for package in _ON_GPU[name][1] if find_spec(package) is None]


def _require_packages(name: str) -> None:
    if missing := missing_packages(name):
        fix = "pip install torch" if name == "torch" else "make gpu"
        raise BackendError(f"the {name} back end needs {' and '.join(missing)}: run `{fix}`")


@contextmanager
def starting(name: str) -> Iterator[None]:
    """Turns whatever keeps a GPU back end from starting into one message."""
    _require_packages(name)
    if not has_driver():
        raise BackendError(f"the {name} back end needs an NVIDIA GPU, and there is no driver")
    try:
        yield
    except BackendError:
        raise
    except Exception as error:  # A driver that does not fit can raise anything, even on import.
        raise BackendError(f"the {name} back end cannot start: {error}") from error


def _torch_sees_gpu() -> bool:
    _require_packages("torch")
    return import_module("torch").cuda.is_available()


def _open_gpu(name: str, bundle: Bundle) -> Backend:
    with starting(name):
        backend = import_module(f"{__name__}.{_ON_GPU[name][0]}").open_gpu(bundle)
    for feature, cause in backend.disabled.items():
        _log.warning("the %s back end does not offer %s: %s", name, feature, cause)
    return backend


def has_bfloat16() -> bool:
    """Whether this is Linux on an x86-64 processor with AVX-512 BF16, as all with AMX are."""
    facts = Path("/proc/cpuinfo")
    return facts.exists() and b" avx512_bf16" in facts.read_bytes()


def _choose(bundle: Bundle, threads: int | None, lazy: bool) -> Backend:
    """The first that starts. In fp32 OpenVINO is no faster than the reference."""
    refusals: list[str] = []
    for name in [*(_ON_GPU if has_driver() else ()), *["openvino"] * has_bfloat16()]:
        try:
            if name in _ON_GPU:
                backend = _open_gpu(name, bundle)
            else:
                backend = open_backend(name, bundle, threads, lazy)
            break
        except BackendError as error:
            refusals.append(str(error))
    else:
        backend = open_backend("cpu", bundle, threads, lazy)
    if not has_driver():
        refusals.append("there is no NVIDIA driver")
    level = logging.WARNING if has_driver() and not backend.on_gpu else logging.INFO
    _log.log(level, "%s", "; ".join([f"auto chose the {backend.name} back end", *refusals]))
    return backend
