"""One step of the pipeline, as a module that can be exported."""

from typing import Any

from torch import Tensor, nn

Shapes = dict[str, tuple[int | str, ...]]  # Without the batch. A name is a dynamic axis.


class Graph(nn.Module):
    """`forward` takes `inputs` in order and returns a tuple in the order of `outputs`.

    Networks are attributes under their names in the bundle, so weights have one name everywhere.
    """

    def __init__(
        self, inputs: Shapes, outputs: tuple[str, ...], **parts: nn.Module | Tensor
    ) -> None:
        super().__init__()
        self.inputs, self.outputs = inputs, outputs
        for name, part in parts.items():
            if isinstance(part, Tensor):
                self.register_buffer(name, part, persistent=False)
            else:
                self.add_module(name, part)

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name)
