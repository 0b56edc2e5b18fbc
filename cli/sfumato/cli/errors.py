"""The error that a command raises to stop with a one-line message."""


class CommandError(Exception):
    """The message names the cause and, where there is one, the fix."""
