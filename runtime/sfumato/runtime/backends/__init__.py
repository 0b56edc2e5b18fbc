"""Chooses the back end."""

from sfumato.runtime.backend import Backend
from sfumato.runtime.bundle import Bundle
from sfumato.runtime.errors import BackendError

BACKENDS = ("auto", "cpu", "torch")


def open_backend(name: str, bundle: Bundle, threads: int | None = None) -> Backend:
    """A back end that was asked for and cannot start is an error, never a fallback."""
    if name not in BACKENDS:
        raise BackendError(f"there is no back end {name!r}: choose from {', '.join(BACKENDS)}")

    if name == "torch":
        from sfumato.runtime.backends.torch_cpu import TorchCpuBackend

        return TorchCpuBackend(bundle, threads)

    from sfumato.runtime.backends.cpu import CpuBackend

    return CpuBackend(bundle, threads)
