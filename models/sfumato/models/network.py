"""A network that can be stored as tensors plus a JSON config, with no pickled code."""

import json
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn


class CheckpointError(ValueError):
    """A file does not hold the network that was asked for."""


class Network(nn.Module):
    """Subclasses pass their constructor's arguments up, so that `load` can rebuild them."""

    def __init__(self, **config: Any) -> None:
        super().__init__()
        self.config = config

    def save(self, path: Path, notes: dict[str, str] | None = None) -> None:
        """Write the weights atomically. `notes` go into the file's metadata."""
        tensors = {name: value.cpu().contiguous() for name, value in self.state_dict().items()}
        about = {"network": type(self).__name__, "config": json.dumps(self.config)}
        partial = path.with_suffix(".partial")
        save_file(tensors, partial, about | (notes or {}))
        partial.replace(path)

    @classmethod
    def load(cls, *shards: Path) -> Self:
        """Read a checkpoint of any float precision as a frozen fp32 network in eval mode."""
        about = read_notes(shards[0])
        if about.get("network") != cls.__name__:
            raise CheckpointError(
                f"{shards[0]} holds a {about.get('network')}, not a {cls.__name__}"
            )
        network = cls(**json.loads(about["config"]))
        stored = {name: tensor for shard in shards for name, tensor in load_file(shard).items()}
        network.load_state_dict(cls.migrated(stored))
        return network.eval().requires_grad_(False)

    @classmethod
    def migrated(cls, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """A checkpoint's tensors, of whichever release, as this class has them."""
        return tensors


def read_notes(path: Path) -> dict[str, str]:
    """The metadata of a checkpoint."""
    try:
        with safe_open(path, "pt") as stored:
            return stored.metadata() or {}
    except SafetensorError as error:
        raise CheckpointError(f"{path} is not a safetensors checkpoint: {error}") from error
