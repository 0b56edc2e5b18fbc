"""What an evaluation is asked to do."""

from dataclasses import dataclass
from pathlib import Path

from sfumato.evaluation.lighting import Lighting
from sfumato.pipeline.options import Options


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The flags of `sfumato evaluate`; docs/evaluation.md describes them."""

    data: Path
    options: Options
    pairs: Path | None = None
    labels: Path | None = None
    margin: float = 0
    limit: int | None = None
    matchers: tuple[str, ...] = ()
    detector: Path | None = None
    jpeg: bool = True
    controls: bool = False
    lineup_model: str | None = None
    lpips: bool = False
    classifiers: tuple[str, ...] = ()
    augment: bool = False
    age_estimator: str | None = None
    attack_data: Path | None = None
    sheet_size: int = 12
    lighting: Lighting = Lighting.AS_IS
    visits: bool = False
    rekey: bool = False
    expression: bool = False
    clips: tuple[Path, ...] = ()
    threads: int | None = None
