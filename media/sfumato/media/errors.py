"""The caller's faults. Messages name the cause and hold no pixels or secrets."""


class InputError(ValueError):
    """A picture or an option cannot be used."""


class LimitError(InputError):
    """An input is larger than a stated limit."""
