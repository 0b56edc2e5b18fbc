"""Printing text that may hold file names or a server's words."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

_LOG_EVERY_S = 5.0


def plain_console(*, stderr: bool = False) -> Console:
    """A console that reads no markup and breaks no paths."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


@contextmanager
def status_line(console: Console, text: Callable[[], str]) -> Iterator[None]:
    """Keeps a line up to date on a terminal. Elsewhere, prints it every few seconds."""
    if console.is_terminal:
        with Live(get_renderable=lambda: Text(text()), console=console, transient=True):
            yield
        return
    done = threading.Event()

    def log() -> None:
        while not done.wait(_LOG_EVERY_S):
            console.print(text())

    threading.Thread(target=log, daemon=True).start()
    try:
        yield
    finally:
        done.set()
