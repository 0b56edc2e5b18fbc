"""What a training run is given."""

from dataclasses import dataclass
from pathlib import Path


class TrainingError(Exception):
    """A run cannot start or go on; the message says what to do."""


@dataclass(frozen=True)
class TrainSettings:
    """`minutes` and `steps` are totals over all runs in `work`; `steps` wins when it is set."""

    work: Path = Path("runs")
    data: tuple[Path, ...] = ()
    teachers: tuple[Path, ...] = ()
    labeller: Path | None = None
    backbone: Path | None = None
    scheme: str = "E2"
    profile: str = "compact"
    weights: Path | None = None
    minutes: float = 10
    steps: int | None = None
    seed: int = 0
    batch: int | None = None
    samples: int | None = None
    rate: float = 1.0
    device: str = "cpu"
    compile: bool = False
    mixed_precision: bool = False
    scenes: tuple[Path, ...] = ()
    negatives: tuple[Path, ...] = ()
    transformer: Path | None = None

    def checkpoint(self, network: str) -> Path:
        return self.work / f"{network}.safetensors"

    def inherited(self, network: str) -> Path:
        """Holds the training that a checkpoint had when it came from a bundle."""
        return self.work / f"{network}.inherited.json"

    def trained(self, network: str) -> Path:
        """The checkpoint of a network that this run builds on."""
        if not self.checkpoint(network).exists():
            raise TrainingError(f"no {network} in {self.work}: run `sfumato train {network}` first")
        return self.checkpoint(network)

    def cache(self, name: str) -> Path:
        (self.work / "cache").mkdir(parents=True, exist_ok=True)
        return self.work / "cache" / name

    def wheel(self, package: str) -> Path:
        """The wheel that holds a network's published starting weights."""
        folder = self.work / "wheels"
        for path in folder.glob(f"{package.replace('-', '_')}-*.whl"):
            return path
        raise TrainingError(f"no {package} wheel in {folder}: run `make sources`")

    def teacher(self) -> Path:
        if not self.teachers:
            raise TrainingError("this network needs --teacher, an ONNX model")
        return self.teachers[0]
