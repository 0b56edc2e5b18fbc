"""Printing text that may hold file names or a server's words."""

from rich.console import Console


def plain_console(*, stderr: bool = False) -> Console:
    """A console that reads no markup and breaks no paths."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def printable(text: object) -> str:
    """Spells out control characters and the undecodable bytes of a file name."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
