"""Launches of the kernels that move tensors about."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import chain
from operator import itemgetter

from sfumato.kernels.launch import THREADS, TILE, Launch, Memory, blocks_for, pack, tiles

# The source's address, the target's (0 to copy nothing), and the 4-byte words in one row.
Span = tuple[int, int, int]
_MOST_SPANS = 64
_ENOUGH_BLOCKS = 4096


class Guard(IntEnum):
    NONE = 0
    MARK = 1  # Marks each row that holds NaN or infinity.
    POISON = 2  # Writes NaN in place of each marked row.


def copy_rows(
    spans: Sequence[Span],
    rows: int = 1,
    source_rows: int = 1,
    guard: Guard = Guard.NONE,
    marks: int = 0,
    stamp: int = 0,
) -> Iterator[Launch]:
    """Copy `rows` rows of each span. Those beyond `source_rows` repeat the source's last.

    `marks` is the address of an int64 for each row, which counts as set while it equals `stamp`.
    """
    header = pack("Pq2i", marks, stamp, source_rows, guard)
    for first in range(0, len(spans), _MOST_SPANS):
        some = spans[first : first + _MOST_SPANS]
        table = pack(f"{3 * len(some)}Q", *chain(*some)).ljust(24 * _MOST_SPANS, b"\0")
        width = min(
            blocks_for(max(map(itemgetter(2), some)), 16 * THREADS),
            blocks_for(_ENOUGH_BLOCKS, rows * len(some)),
        )
        yield Launch("rows", "copy_rows", (width, rows, len(some)), (THREADS, 1, 1), header + table)


def paste(source: Memory, target: Memory) -> Iterator[Launch]:
    """Fill each plane of `target` from the top left of `source`'s, and with zeros beyond it."""
    rows, channels, height, width = target.shape
    arguments = pack("P2iP2i", source.address, *source.shape[2:], target.address, height, width)
    yield Launch("rows", "paste", tiles(width, height, rows * channels), TILE, arguments)
