"""The few shapes at which graphs run, and how any batch or picture is fitted to them.

A new shape would cost a build, a search or a capture, so none is ever met while serving.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from sfumato.runtime.manifest import Graph

Canvas = tuple[int, ...]  # Height and width; empty for a graph whose pictures have one size.

BATCHES = (1, 4, 8, 16, 32, 64)
# By area. VGA, 720p and 1080p streams, as the pipeline scales them, fit with no padding.
CANVASES: tuple[Canvas, ...] = (
    *((256, 256), (384, 512), (576, 1024), (1024, 576), (864, 1536)),
    (1536, 1536),  # The search's largest tile.
)
# A graph that takes any size gets one more input, with a value for each cell of the canvas: 1 on
# the picture, 0 beyond it. Maps are multiplied by it before each convolution that looks at
# neighbours, which then meets zeros at the picture's edge, as it would with no canvas. Black
# padding alone moves landmarks by several pixels.
INSIDE, CELL_PX = "inside", 32
MOST_PIXELS = 64 * 384 * 512  # In one run.
_MOST_FULL_SIZE_ROWS = 16  # One face's attribute maps take 30 MB in the `paper` profile.


class Bucket(NamedTuple):
    rows: int
    canvas: Canvas = ()

    def __str__(self) -> str:
        return "x".join(map(str, (self.rows, *self.canvas[::-1])))


def takes_any_size(graph: Graph) -> bool:
    return any(isinstance(size, str) for shape in graph.inputs.values() for size in shape[1:])


def buckets_of(
    graph: Graph, profile: str, batches: Collection[int] = (), canvases: Collection[Canvas] = ()
) -> list[Bucket]:
    """At these batches and canvases, or at all.

    One row and the largest canvas are always among them, since with those any input can run.
    """
    sizes = [rows for rows in BATCHES if rows == 1 or rows in (batches or BATCHES)]
    if not takes_any_size(graph):
        return [Bucket(n) for n in sizes if profile == "compact" or n <= _MOST_FULL_SIZE_ROWS]
    return [
        Bucket(rows, canvas)
        for canvas in CANVASES
        for rows in sizes
        if canvas == CANVASES[-1] or canvas in (canvases or CANVASES)
        if rows == 1 or rows * canvas[0] * canvas[1] <= MOST_PIXELS
    ]


def least_bucket(graph: Graph) -> Bucket:
    """The one without which some input could not run."""
    return Bucket(1, CANVASES[-1] if takes_any_size(graph) else ())


def pieces(count: int, sizes: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """The first row, the rows and the bucket of each run.

    The rest goes into the next larger bucket, so that it takes one run and not several.
    """
    for first in range(0, count, largest := max(sizes)):
        rows = min(largest, count - first)
        yield first, rows, min(size for size in sizes if size >= rows)


def canvas_for(height: int, width: int, canvases: Iterable[Canvas]) -> Canvas:
    """The smallest that holds the picture. The pipeline cuts larger pictures into tiles."""
    for canvas in sorted(canvases, key=math.prod):
        if height <= canvas[0] and width <= canvas[1]:
            return canvas
    raise ValueError(f"no canvas holds {width} x {height} pixels")
