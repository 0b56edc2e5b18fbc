"""Files that appear whole, under names that are free."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path


def free_name(folder: Path, stem: str, suffix: str) -> Path:
    """Adds _2, _3 and so on to a name that is taken. Makes the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = (folder / f"{stem}{f'_{n}' if n > 1 else ''}{suffix}" for n in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def write_whole(path: Path, data: bytes, *, durable: bool = False) -> None:
    """A `durable` file is on the disk before it has its name, and then so is the name."""
    unfinished = path.with_name(f".{path.name}")
    try:
        with unfinished.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
    if durable:
        with suppress(OSError):  # Windows and some file systems cannot
            _sync_folder(path.parent)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
