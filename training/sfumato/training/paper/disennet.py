"""Trains the full DisenNet with equation 9."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.discriminator import MultiScaleDiscriminator
from sfumato.models.disennet import matcher_view
from sfumato.models.mapper import mix_styles
from sfumato.models.paper.arcface import ArcFace
from sfumato.models.paper.disennet import FullDisenNet
from sfumato.models.paper.mapper import ResNetMapper
from sfumato.models.paper.stylegan2 import StyleGan2
from sfumato.models.parser import Parser
from sfumato.training import losses
from sfumato.training.generated import random_styles
from sfumato.training.loop import Trainer
from sfumato.training.paper.mapper import BETAS
from sfumato.training.photos import Photos
from sfumato.training.pictures import to_batch
from sfumato.training.settings import TrainSettings
from sfumato.training.virtual import aligned_crops, read_layouts


class PaperDisenNetTrainer(Trainer):
    network: FullDisenNet

    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        self.photos = Photos(settings)
        self.encoder = ArcFace.load(settings.trained("encoder")).to(settings.device)
        self.generator = StyleGan2.load(settings.trained("generator")).to(settings.device)
        self.parser = Parser.load(settings.trained("parser")).to(settings.device)
        self.mapper = ResNetMapper.load(settings.trained("mapper")).to(settings.device)
        if settings.checkpoint("disennet").exists():
            self.network = (
                FullDisenNet.load(settings.checkpoint("disennet")).train().requires_grad_(True)
            )
        else:
            self.network = FullDisenNet(self.encoder.config["embedding_size"])
        self.companions = MultiScaleDiscriminator(
            [self.network.config["width"] * n for n in (2, 4, 8, 16)], scales=3
        )
        self.optimisers = [
            torch.optim.Adam(part.parameters(), 4e-4, BETAS)
            for part in (self.network, self.companions)
        ]

    @torch.no_grad()
    def _batch(self, rng: np.random.Generator, count: int) -> tuple[Tensor, Tensor, Tensor]:
        crops = aligned_crops(self.photos, rng.integers(len(self.photos), size=count))
        layouts, poses = read_layouts(self.parser, crops, self.settings.device)
        looks = random_styles(self.generator, count, int(rng.integers(2**62)))
        styles = self.mapper.steer(
            layouts.float(),
            poses,
            mix_styles(looks, looks, self.generator.style_count),
            self.generator,
        )
        real = to_batch(crops, self.settings.device)
        return real, self.encoder(matcher_view(real)), self.generator(styles).clamp(-1, 1)

    def losses(self, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        real, identities, virtual = self._batch(rng, self.settings.batch or 8)
        attributes = self.network.attributes(virtual)
        protected = self.network.draw(identities, attributes)
        rebuilt = self.network.draw(identities, self.network.attributes(real))
        levels = zip(self.network.attributes(protected), attributes, strict=True)
        return losses.adversarial(self.companions, protected, real) | {
            "identity": 10
            * losses.identity_distance(self.encoder(matcher_view(protected)), identities),
            "attribute": 20
            * torch.stack([F.mse_loss(ours, theirs) / 2 for ours, theirs in levels]).sum(),
            "visual": 10 * F.mse_loss(protected, virtual) / 2,
            "reconstruction": 10 * F.mse_loss(rebuilt, real) / 2,
        }

    def sheet(self, rng: np.random.Generator) -> list[Tensor]:
        real, identities, virtual = self._batch(rng, min(6, self.settings.batch or 6))
        return [real, virtual, self.network.draw(identities, self.network.attributes(virtual))]
