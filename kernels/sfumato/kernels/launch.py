"""One launch of a kernel, described apart from whatever carries it out."""

import struct
from typing import NamedTuple, Protocol

THREADS = 256
TILE = (32, 8, 1)


class KernelError(RuntimeError):
    """A kernel could not be compiled, loaded or launched."""


class Memory(Protocol):
    """A dense array on the device."""

    @property
    def address(self) -> int: ...

    @property
    def shape(self) -> tuple[int, ...]: ...


class Launch(NamedTuple):
    """`source` is a .cu file's stem, and `arguments` the kernel's one struct."""

    source: str
    kernel: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    arguments: bytes


def pack(layout: str, *fields: float) -> bytes:
    """A C struct that holds a pointer, and so is padded to a multiple of eight bytes."""
    return struct.pack(f"@{layout}0P", *fields)


def blocks_for(count: int, size: int) -> int:
    return -(-count // size)


def tiles(width: int, height: int, depth: int = 1) -> tuple[int, int, int]:
    """The grid of `TILE` blocks that has a thread for each pixel."""
    return blocks_for(width, TILE[0]), blocks_for(height, TILE[1]), depth
