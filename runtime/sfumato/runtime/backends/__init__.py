"""Chooses the back end."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec

from sfumato.kernels.driver import has_driver
from sfumato.runtime.backend import Backend
from sfumato.runtime.bundle import Bundle
from sfumato.runtime.errors import BackendError

BACKENDS = ("auto", "cpu", "cuda", "tensorrt", "torch")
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

    A `lazy` CPU back end loads each graph when it is first run.
    """
    if name not in BACKENDS:
        raise BackendError(f"there is no back end {name!r}: choose from {', '.join(BACKENDS)}")
    if name == "auto":
        return _choose(bundle) or open_backend("cpu", bundle, threads, lazy)
    if name == "cpu":
        from sfumato.runtime.backends.cpu import CpuBackend

        return CpuBackend(bundle, threads, lazy)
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
        return import_module(f"{__name__}.{_ON_GPU[name][0]}").open_gpu(bundle)


def _choose(bundle: Bundle) -> Backend | None:
    """The first GPU back end that starts."""
    if not has_driver():
        _log.info("auto chose the cpu back end: there is no NVIDIA driver")
        return None
    refusals: list[str] = []
    for name in _ON_GPU:
        try:
            backend = _open_gpu(name, bundle)
        except BackendError as error:
            refusals.append(str(error))
        else:
            _log.info("%s", "; ".join([f"auto chose the {name} back end", *refusals]))
            return backend
    _log.warning(
        "auto chose the cpu back end in spite of an NVIDIA driver: %s", "; ".join(refusals)
    )
    return None
