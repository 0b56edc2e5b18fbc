"""Trains the paper's SANs, each against its own auxiliary classifier, with its three losses."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.disennet import matcher_view
from sfumato.models.paper.san import PaperSan, as_crop, grey_input
from sfumato.runtime.alignment import CROP_SIZE
from sfumato.training.gender.ensemble import EnsembleTrainer
from sfumato.training.settings import TrainSettings

# The paper names the losses but not their weights.
WEIGHTS = {"pixels": 8.0, "matching": 1.0, "gender": 0.25}


class PaperSanTrainer(EnsembleTrainer):
    network: PaperSan

    def __init__(self, settings: TrainSettings) -> None:
        super().__init__(settings, PaperSan)
        self.optimisers = [torch.optim.Adam(self.network.autoencoders.parameters(), 1e-3)]

    def _member_losses(self, rng: np.random.Generator, member: int) -> dict[str, Tensor]:
        chosen = self.groups.draw(rng, self.settings.batch or 16)
        grey = grey_input(self.faces(chosen, rng)[0])
        labels = self.groups.known(chosen, self.settings.device)
        own, opposite = self.network.both_prototypes(labels)
        rebuilt, flipped = self.network.autoencoders[member](grey, own, own, opposite)
        outputs = matcher_view(as_crop(torch.cat([rebuilt, flipped]).sigmoid(), CROP_SIZE))
        identity = F.normalize(self.encoder(matcher_view(as_crop(grey, CROP_SIZE)))).repeat(2, 1)
        wanted = torch.cat([labels[:, 0], 1 - labels[:, 0]])
        return {
            "pixels": F.binary_cross_entropy_with_logits(rebuilt, grey),
            "matching": (F.normalize(self.encoder(outputs)) - identity).square().sum(1).mean(),
            "gender": F.binary_cross_entropy_with_logits(self.classifiers(outputs, member), wanted),
        }

    def losses(self, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        members = [self._member_losses(rng, member) for member in range(self.network.members)]
        return {
            name: weight * torch.stack([terms[name] for terms in members]).mean()
            for name, weight in WEIGHTS.items()
        }
