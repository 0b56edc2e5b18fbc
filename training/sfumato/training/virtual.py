"""The layouts of real faces, and virtual faces that the mapper draws for them."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.mapper import Mapper
from sfumato.models.parser import Parser, layout_of
from sfumato.pipeline.geometry import crop_transform
from sfumato.runtime.alignment import CROP_SIZE
from sfumato.training.generated import cached, draw, fingerprint, load_generator, random_styles
from sfumato.training.photos import Photos
from sfumato.training.pictures import to_batch
from sfumato.training.settings import TrainSettings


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


def mapped_faces(settings: TrainSettings, photos: Photos) -> np.ndarray:
    """Virtual faces as they are in service: random looks in the layouts of real photos."""
    count = settings.samples or 3000
    paths = [settings.trained(name) for name in ("generator", "parser", "mapper")]

    def build() -> np.ndarray:
        generator = load_generator(settings)
        parser, mapper = (
            Parser.load(paths[1]).to(settings.device),
            Mapper.load(paths[2]).to(settings.device),
        )
        chosen = np.random.default_rng(settings.seed).integers(len(photos), size=count)
        layouts, poses = read_layouts(parser, aligned_crops(photos, chosen), settings.device)
        looks = random_styles(generator, count, settings.seed + 2)
        return draw(generator, mapper(layouts.float(), poses, looks), looks)

    return cached(
        settings.cache(f"mapped-{fingerprint(*paths)}-{photos.digest}-{settings.seed}-{count}.npy"),
        build,
    )
