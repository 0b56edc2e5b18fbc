"""An output that may fail, and is then opened again, without holding up the others."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

from av import FFmpegError

from sfumato.clients.edge.plan import Note
from sfumato.clients.text import timestamp
from sfumato.media.network import CertificateError
from sfumato.media.publisher import TIMEOUT_S

_RETRY_S = 2.0
# A server's refusal shows only at a later write, so an output must last a while to count as sound.
PROOF_S = 2.0 * TIMEOUT_S
_TRUST_HINT = (
    "name its authority with --out-ca, or accept any with --out-insecure "
    "(out_ca and out_insecure in the agent's file)"
)


class _Closable(Protocol):
    def close(self) -> None: ...


T = TypeVar("T", bound=_Closable)
R = TypeVar("R")


class Outlet(Generic[T]):
    """
    Args:
        name: For messages, so with no password.
        strict_s: For this long from its first use, a fault raises OSError instead of being logged.

    Attributes:
        fault: Why it is down, if it is.
    """

    def __init__(self, name: str, opener: Callable[[], T], note: Note, strict_s: float) -> None:
        self._name, self._opener, self._note, self._strict_s = name, opener, note, strict_s
        self._output: T | None = None
        self._first_used_at, self._opened_at, self._retry_at = math.inf, 0.0, 0.0
        self._gap_start: float | None = None
        self._gap_end = 0.0
        self.fault: str | None = None

    def use(self, captured_at: float, action: Callable[[T], R]) -> R | None:
        """Gives `None` if the output is down."""
        now = time.monotonic()
        self._first_used_at = min(self._first_used_at, now)
        try:
            if self._output is None:
                self._gap_end = captured_at
                if now < self._retry_at:
                    return None
                self._output, self._opened_at = self._opener(), now
            result = action(self._output)
        except (OSError, FFmpegError) as error:
            self._fail(error, captured_at)
            return None
        if now > self._opened_at + PROOF_S:
            self._end_gap()
        return result

    def close(self) -> None:
        output, self._output = self._output, None
        try:
            if output:
                output.close()
        except (OSError, FFmpegError) as error:
            self._fail(error, time.time())
        self._end_gap()

    def _fail(self, error: OSError | FFmpegError, captured_at: float) -> None:
        output, self._output = self._output, None
        with suppress(OSError, FFmpegError):
            if output:
                output.close()
        # FFmpeg's own error repeats the whole URL, so only its cause is kept.
        fault = f"cannot write {self._name}: {error.strerror or type(error).__name__}"
        if isinstance(error, CertificateError):
            fault += f"; {_TRUST_HINT}"
        if time.monotonic() < self._first_used_at + self._strict_s:
            raise OSError(fault) from None
        self.fault = fault
        if self._gap_start is None:
            self._gap_start = captured_at
            self._note(f"{fault}; retrying")
        self._gap_end, self._retry_at = captured_at, time.monotonic() + _RETRY_S

    def _end_gap(self) -> None:
        if self._gap_start is not None:
            times = f"from {timestamp(self._gap_start)} to {timestamp(self._gap_end)}"
            self._note(f"gap in {self._name} {times}: it could not be written")
        self._gap_start = self.fault = None
