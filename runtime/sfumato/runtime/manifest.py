"""The manifest that describes a bundle."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

FORMAT_VERSION = 1
MANIFEST_NAME = "manifest.json"

# A plain name, so that a downloaded manifest cannot point outside its folder.
FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$", max_length=60)]
Shape = tuple[int | str, ...]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Graph(_Frozen):
    """An ONNX file. Every tensor is float32; a name in a shape is a dynamic axis.

    `int8_file` is a quantised copy for the CPU back end.
    """

    file: FileName
    int8_file: FileName | None = None
    inputs: dict[str, Shape]
    outputs: dict[str, Shape]


class Weights(_Frozen):
    """One network's fp16 safetensors shards, which the graphs' external data points into."""

    files: tuple[FileName, ...]
    parameters: int
    training: dict[str, float]


class Alignment(_Frozen):
    crop_rule: str
    crop_size: int
    matcher_template_xy: Annotated[
        tuple[tuple[float, float], ...], Field(min_length=5, max_length=5)
    ]


class Manifest(_Frozen):
    """`version` is a digest of the weights and the graphs, so it changes whenever outputs can.

    `pseudonym_space` is a digest of only those weights on which a pseudonym depends.
    """

    format_version: int
    name: str
    version: str
    profile: str
    alignment: Alignment
    graphs: dict[str, Graph]
    networks: dict[str, Weights]
    sha256: dict[FileName, str]
    licences: dict[str, str]
    training_command: str
    pseudonym_space: str = ""

    @property
    def members(self) -> int:
        """How many SAN members there are: the graphs san0, san1 and so on."""
        return sum(f"san{member}" in self.graphs for member in range(len(self.graphs)))


def version_of(checksums: Mapping[str, str]) -> str:
    """A new bundle's version, from the checksum of each of its files."""
    return hashlib.sha256(json.dumps(sorted(checksums.items())).encode()).hexdigest()[:12]
