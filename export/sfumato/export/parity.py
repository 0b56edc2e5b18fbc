"""Checks a bundle's ONNX graphs against torch."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.graphs import Graph
from sfumato.runtime.errors import BundleError

TOLERANCE = 2e-3
_STEPPED = {"layout", "cover"}  # After a threshold, one rounding can flip a cell: compare means.


@torch.no_grad()
def example_inputs(graphs: Mapping[str, Graph], batch: int) -> dict[str, dict[str, Tensor]]:
    """Realistic inputs for every graph, made by running the bundle on its own faces."""
    noise = torch.Generator().manual_seed(batch)
    values: dict[str, Tensor] = {}

    def run(name: str, **extra: Tensor) -> None:
        values.update(extra)
        examples[name] = {key: values[key] for key in graphs[name].inputs}
        values.update(
            zip(graphs[name].outputs, graphs[name](*examples[name].values()), strict=True)
        )

    def sized(*size: int) -> Tensor:
        return F.interpolate(values["virtual"], size, mode="bilinear")

    examples: dict[str, dict[str, Tensor]] = {}
    run("styles", look=torch.randn(batch, 512, generator=noise))
    run("generator")
    run("detector", image=sized(96, 160))
    run("encoder", face=sized(112, 112).flip(0))
    run("parser", crop=sized(128, 128))
    run("mapper")
    run("outline", head=sized(128, 128))
    run("backdrop", thumbnail=sized(64, 64))
    run("matte")
    run(
        "blend",
        real=values["virtual"].flip(0),
        strength=torch.rand(batch, 1, 1, 1, generator=noise),
    )
    run("attributes", crop=values["virtual"])
    run("disennet")
    if "labels" in graphs:
        run("labels")
        run("neutral", embedding=F.normalize(values["embedding"]))
        for name in (name for name in graphs if name.startswith("san")):
            run(name)
    return examples


@torch.no_grad()
def check_parity(
    graphs: Mapping[str, Graph],
    run: Callable[[str, dict[str, np.ndarray]], Mapping[str, np.ndarray]],
    tolerance: float = TOLERANCE,
) -> dict[str, float]:
    """The largest error of each graph, relative to its output's range, at two batch sizes."""
    errors = dict.fromkeys(graphs, 0.0)
    for batch in (1, 3):
        examples = example_inputs(graphs, batch)
        for name, graph in graphs.items():
            found = run(
                name, {key: value.contiguous().numpy() for key, value in examples[name].items()}
            )
            for output, wanted in zip(graph.outputs, graph(*examples[name].values()), strict=True):
                if found[output].shape != wanted.shape:
                    raise BundleError(
                        f"{name}.{output} is {found[output].shape}, not {tuple(wanted.shape)}"
                    )
                difference = np.abs(found[output] - wanted.numpy()) / max(
                    1.0, wanted.abs().max().item()
                )
                error = float(difference.mean() if output in _STEPPED else difference.max())
                if not error <= tolerance:
                    raise BundleError(
                        f"{name}.{output} differs from torch by {error:.2g} at batch {batch}"
                    )
                errors[name] = max(errors[name], error)
    return errors
