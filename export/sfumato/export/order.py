"""Which TensorRT engines to build."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BuildOrder:
    """`features` are modes and high effort, as `runtime.gpu.features` names them."""

    features: frozenset[str]
    batches: tuple[int, ...]
    canvases: tuple[tuple[int, ...], ...]  # Height and width.
    level: int
