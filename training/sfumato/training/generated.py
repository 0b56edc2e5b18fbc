"""Cached sets of generated faces."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from rich.progress import track
from torch import Tensor

from sfumato.models.generator import LATENT_SIZE, Generator, StyleGenerator
from sfumato.models.mapper import TRUNCATION, mix_styles
from sfumato.training.pictures import to_pictures
from sfumato.training.settings import TrainSettings


def fingerprint(*checkpoints: Path) -> str:
    """Names a cache after the networks that made it, so that retraining them renews it."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in checkpoints)).hexdigest()[:12]


def cached(path: Path, build: Callable[[], np.ndarray]) -> np.ndarray:
    if not path.exists():
        partial = path.with_suffix(".partial.npy")
        np.save(partial, build())
        partial.replace(path)
    return np.load(path, "r")


def random_styles(
    generator: StyleGenerator, count: int, seed: int, truncation: float = TRUNCATION
) -> Tensor:
    z = torch.randn(count, LATENT_SIZE, generator=torch.Generator().manual_seed(seed))
    return generator.style(z.to(generator.mean_style), truncation)


@torch.no_grad()
def draw(generator: Generator, coarse: Tensor, fine: Tensor) -> np.ndarray:
    styles = mix_styles(coarse, fine, generator.style_count)
    return np.concatenate(
        [to_pictures(generator(batch)) for batch in track(styles.split(2), "drawing faces")]
    )


def free_faces(settings: TrainSettings, generator: Generator) -> tuple[Tensor, np.ndarray]:
    """Coarse styles, and faces drawn from them. Little truncation, for a wide range of poses."""
    count = settings.samples or 2500
    coarse = random_styles(generator, count, settings.seed, 0.9)
    fine = random_styles(generator, count, settings.seed + 1)
    name = f"free-{fingerprint(settings.trained('generator'))}-{settings.seed}-{count}.npy"
    return coarse, cached(settings.cache(name), lambda: draw(generator, coarse, fine))


def load_generator(settings: TrainSettings) -> Generator:
    generator = Generator.load(settings.trained("generator"))
    return generator.to(settings.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
