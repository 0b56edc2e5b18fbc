"""The layouts of real faces, and virtual faces that the mapper draws for them."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.generator import Generator
from sfumato.models.mapper import Mapper, mix_styles
from sfumato.models.parser import Parser, layout_of
from sfumato.models.traits import LOOKS, OFFERED_TRUNCATION, SPANS, Traits
from sfumato.pipeline.geometry import crop_transform
from sfumato.runtime.alignment import CROP_SIZE
from sfumato.training.generated import cached, draw, fingerprint, load_generator, random_styles
from sfumato.training.photos import Photos
from sfumato.training.pictures import to_batch
from sfumato.training.settings import TrainSettings

_OFFERED = 0.8


def aligned_crops(photos: Photos, indices: np.ndarray) -> np.ndarray:
    return np.stack(
        [photos.warp(i, crop_transform(photos.landmarks_xy[i]), CROP_SIZE) for i in indices]
    )


@torch.no_grad()
def read_layouts(parser: Parser, crops: np.ndarray, device: str) -> tuple[Tensor, Tensor]:
    """One-hot layouts (as bool) and poses of aligned uint8 crops."""
    layouts, poses = [], []
    for start in range(0, len(crops), 16):
        logits, pose = parser(F.avg_pool2d(to_batch(crops[start : start + 16], device), 2))
        layouts.append(layout_of(logits).bool())
        poses.append(pose)
    return torch.cat(layouts), torch.cat(poses)


@torch.no_grad()
def served_looks(settings: TrainSettings, generator: Generator, count: int) -> Tensor:
    """Styles. Most are as the traits offer them; the rest are plain, as a pseudonym key's is."""
    plain = random_styles(generator, count, settings.seed + 2)
    if not settings.checkpoint("traits").exists():
        return plain
    traits = Traits.load(settings.checkpoint("traits")).to(settings.device)
    styles = random_styles(generator, LOOKS * count // 8, settings.seed + 3, OFFERED_TRUNCATION)
    shares = torch.rand(len(styles), SPANS, generator=torch.Generator().manual_seed(settings.seed))
    shifted, _, flaws = traits(styles, shares.to(styles))
    soundest = flaws.clamp(min=0).argsort(stable=True)[: round(_OFFERED * count)]
    return torch.cat([shifted[soundest], plain[len(soundest) :]])


def mapped_faces(settings: TrainSettings, photos: Photos) -> tuple[Tensor, np.ndarray]:
    """Styles, and their virtual faces as in service: its looks in the layouts of real photos."""
    count = settings.samples or 3000
    paths = [settings.trained(name) for name in ("generator", "parser", "mapper")]
    paths += filter(Path.exists, [settings.checkpoint("traits")])
    name = f"{fingerprint(*paths)}-{photos.digest}-{settings.seed}-{count}"
    generator = load_generator(settings)

    @torch.no_grad()
    def mix() -> np.ndarray:
        parser, mapper = (
            Parser.load(paths[1]).to(settings.device),
            Mapper.load(paths[2]).to(settings.device),
        )
        chosen = np.random.default_rng(settings.seed).integers(len(photos), size=count)
        layouts, poses = read_layouts(parser, aligned_crops(photos, chosen), settings.device)
        looks = served_looks(settings, generator, count)
        coarse = mapper(layouts.float(), poses, looks)
        return mix_styles(coarse, looks, generator.style_count).cpu().numpy()

    styles = torch.tensor(cached(settings.cache(f"styles-{name}.npy"), mix), device=settings.device)
    path = settings.cache(f"mapped-{name}.npy")
    return styles, cached(path, lambda: draw(generator, styles[:, 0], styles[:, -1]))
