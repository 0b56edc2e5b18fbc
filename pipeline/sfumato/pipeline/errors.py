"""The caller's faults. Messages name the cause and hold no pixels or secrets."""

from sfumato.media.errors import InputError, LimitError

__all__ = ["InputError", "LimitError", "UnsupportedError"]


class UnsupportedError(InputError):
    """The bundle does not offer what was asked for."""
