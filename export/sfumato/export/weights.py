"""Stores each weight once, as fp16 safetensors that ONNX graphs can point into."""

import hashlib
import json
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor

from sfumato.models.network import Network
from sfumato.runtime.errors import BundleError

_SHARD_BYTES = 15 * 2**20


@dataclass(frozen=True)
class Location:
    file: str
    offset: int
    length: int


def write_shards(
    name: str, network: Network, folder: Path, notes: dict[str, str]
) -> dict[str, Location]:
    """Write `name-N.safetensors`, and return where each tensor lies, keyed as `name.tensor`."""
    shards: list[dict[str, Tensor]] = [{}]
    for key, value in network.state_dict().items():
        stored = (value.half() if value.is_floating_point() else value).contiguous()
        if not stored.isfinite().all():
            raise BundleError(f"{name}.{key} is not finite in fp16")
        if (
            shards[-1]
            and sum(held.nbytes for held in shards[-1].values()) + stored.nbytes > _SHARD_BYTES
        ):
            shards.append({})
        shards[-1][key] = stored
    locations = {}
    for index, shard in enumerate(shards):
        path = folder / f"{name}-{index}.safetensors"
        save_file(shard, path, notes)
        path.chmod(0o644)
        header, start = _settle_header(path)
        for key in shard:
            begin, end = header[key]["data_offsets"]
            locations[f"{name}.{key}"] = Location(path.name, start + begin, end - begin)
    return locations


def digest(networks: Iterable[Network]) -> str:
    """Of the weights alone, so that exporting them again gives the same."""
    values = (
        v for net in networks for _, v in sorted(net.state_dict().items()) if v.is_floating_point()
    )
    return hashlib.sha256(b"".join(v.half().numpy().tobytes() for v in values)).hexdigest()[:12]


def _settle_header(path: Path) -> tuple[dict, int]:
    """The header and its end. Its keys are sorted in place, so equal weights give equal files."""
    with path.open("r+b") as stored:
        (size,) = struct.unpack("<Q", stored.read(8))
        header = json.loads(stored.read(size))
        stored.seek(8)
        stored.write(
            json.dumps(header, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
            .encode()
            .ljust(size)
        )
    return header, 8 + size
