"""Trains the ResNet-18 mapper with equation 3, and a pose loss for the heads that turn in video."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.generator import LATENT_SIZE
from sfumato.models.mapper import TRUNCATION
from sfumato.models.paper.mapper import ResNetMapper
from sfumato.models.paper.stylegan2 import StyleGan2
from sfumato.models.parser import POSE_UNIT_DEGREES, Parser
from sfumato.training.loop import Trainer
from sfumato.training.losses import ohem_cross_entropy
from sfumato.training.photos import Photos
from sfumato.training.pictures import colour_classes, to_batch
from sfumato.training.settings import TrainSettings
from sfumato.training.virtual import aligned_crops, read_layouts

BETAS = (0.0, 0.99)
_REGULARISER = 30


class PaperMapperTrainer(Trainer):
    network: ResNetMapper

    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        self.photos = Photos(settings)
        self.generator = StyleGan2.load(settings.trained("generator")).to(settings.device)
        self.parser = Parser.load(settings.trained("parser")).to(settings.device)
        self.mean_latent = torch.randn(4096, LATENT_SIZE).mean(0).to(settings.device)
        self.network = ResNetMapper(self.parser.config["classes"], self.generator.style_count)
        self.optimisers = [torch.optim.Adam(self.network.parameters(), 1e-4, BETAS)]

    def _draw(self, rng: np.random.Generator, count: int, turned: int = 0) -> tuple[Tensor, ...]:
        """The first `turned` faces get another's layout, so that only their pose can turn them."""
        crops = aligned_crops(self.photos, rng.integers(len(self.photos), size=count))
        layouts, poses = read_layouts(self.parser, crops, self.settings.device)
        layouts[:turned] = layouts[rng.integers(turned, count, turned)]
        latents = self.network(layouts.float(), poses)
        virtual = self.generator(self.generator.style(latents, TRUNCATION))
        return to_batch(crops), layouts.byte().argmax(1), poses, latents, virtual

    def losses(self, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        count = self.settings.batch or 16
        turned = count // 4
        _, labels, poses, latents, virtual = self._draw(rng, count, turned)
        logits, pose = self.parser(F.avg_pool2d(virtual, 2))
        return {
            "parsing": ohem_cross_entropy(logits[turned:], labels[turned:]),
            "pose": 4 * F.smooth_l1_loss(pose, poses) / POSE_UNIT_DEGREES,
            "mean latent": _REGULARISER * (latents - self.mean_latent).square().mean(),
        }

    def sheet(self, rng: np.random.Generator) -> list[Tensor]:
        crops, labels, _, _, virtual = self._draw(rng, min(6, self.settings.batch or 6))
        return [crops, colour_classes(labels), virtual]
