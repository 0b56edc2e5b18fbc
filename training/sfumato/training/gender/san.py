"""Trains the compact ensemble, with the paper's pixel, matching and gender losses."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.discriminator import MultiScaleDiscriminator
from sfumato.models.disennet import inner
from sfumato.models.parser import Parser
from sfumato.models.san import San
from sfumato.pipeline.geometry import FFHQ_XY
from sfumato.training import losses
from sfumato.training.gender import examples
from sfumato.training.gender.blemishes import blemishes
from sfumato.training.gender.ensemble import EnsembleTrainer
from sfumato.training.gender.readers import Reader, general_models, matchers, paired
from sfumato.training.settings import TrainingError, TrainSettings
from sfumato.training.soap import Soap

WEIGHTS = {
    "gender": 4.5,
    "gap": 3.5,
    "auxiliary": 0.4,
    "matching": 7.0,
    "pixels": 3.0,
    "spill": 30.0,
    "blotches": 1.0,
    "streaks": 70.0,
    "rough": 100.0,
    "chroma": 10.0,
    "stretch": 2.0,
    "adversarial": 0.1,
    "discriminator": 1.0,
    "examples": 6.0,
}
IMITATION = 0.06  # The share of the budget spent on generated examples alone.
# A general model's is 1. A matcher's reading of gender moves easily, and at the cost of matching.
_MATCHERS_SHARE = 0.3
# Flow and light cost the most matching, and detail the least. More colour would blotch the skin.
_BALANCE = (0.7, 0.8, 1.1, 1.1, 1.1, 1.7)
_NEWEST = 0.2  # One batch's share in the running estimate of a gap.


class SanTrainer(EnsembleTrainer):
    network: San

    def __init__(self, settings: TrainSettings) -> None:
        if settings.batch == 1:
            raise TrainingError("the SAN needs a --batch of 2 or more, to hold a photo")
        super().__init__(settings, San, balance=_BALANCE)
        self.pairs = examples.gender_pairs(settings, self.classifiers)
        self.matchers = matchers(settings, self.encoder)
        self.readers = self.matchers + general_models(settings)
        self.fit_readers(self.readers)
        shares = torch.ones(len(self.readers), device=settings.device)
        shares[: len(self.matchers)] = _MATCHERS_SHARE
        self.shares = shares / shares.sum()
        self.gaps_left: dict[tuple[str, int], Tensor] = {}
        self.parser = Parser.load(settings.trained("parser")).to(settings.device)
        self.retouch = torch.compile(
            self.network.retouch, dynamic=False, disable=not settings.compile
        )
        self.companions = MultiScaleDiscriminator((32, 48, 96))
        self.optimisers = [
            Soap(self.network.parameters(), 3e-3),
            Soap(self.companions.parameters(), 1e-3, betas=(0.5, 0.99)),
        ]

    def _examples(self, rng: np.random.Generator, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Generated faces, their labels, and how a push of 1 should change each."""
        before, after, male = examples.draw_examples(rng, self.pairs, count, self.settings.device)
        labels = F.pad(male, (0, self.groups.labels.shape[1] - 1), value=0.5)
        return before, labels, (after - before) / (examples.PUSH * (1 - 2 * male))[..., None, None]

    def _push(self, labels: Tensor, member: int) -> Tensor:
        """About the member's own push, so that aims and gains can be adjusted after training."""
        aim = self.network.aims[member] + torch.empty_like(labels[:, :1]).uniform_(-0.3, 0.3)
        return (aim - (2 * labels[:, :1] - 1)) * torch.empty_like(aim).uniform_(1, 1.4)

    def _gender(self, reader: Reader, changes: list[Tensor], push: Tensor) -> tuple[Tensor, Tensor]:
        """How far the probes missed the push, and the share of the genders' gap that is left."""
        moves, shares = [], []
        for number, (gap, change) in enumerate(zip(reader.gaps, changes, strict=True)):
            moves.append(change @ gap.probes)
            # A few faces give a noisy mean, whose square would count every change against the SAN.
            left, key = gap.left(change, push), (reader.name, number)
            running = torch.lerp(self.gaps_left.get(key, left.detach()), left.detach(), _NEWEST)
            self.gaps_left[key] = running
            shares.append((running + left - left.detach()).square().sum())
        moved = torch.cat(moves, 1)
        return F.smooth_l1_loss(moved, push.expand_as(moved)), torch.stack(shares).mean()

    def losses(self, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        count, member = self.settings.batch or 8, int(rng.integers(self.network.members))
        drawn = count if progress < IMITATION else max(1, count // 4)
        crops, labels, lesson = self._examples(rng, drawn)
        landmarks = np.stack([FFHQ_XY] * drawn)
        if drawn < count:
            chosen = self.groups.draw(rng, count - drawn, self.balance)
            real, points = self.faces(chosen, rng)
            crops, landmarks = torch.cat([crops, real]), np.concatenate([landmarks, points])
            labels = torch.cat([labels, self.groups.known(chosen, self.settings.device)])
        push = self._push(labels, member)
        flow, paint = self.network.fields(crops, labels, push, member)
        protected = self.retouch(crops, flow, paint)
        error = ((protected - crops)[:drawn] - push[:drawn, :, None, None] * lesson).abs()
        terms = {
            "examples": error.mean() + 2 * inner(error).mean(),
            "stretch": losses.roughness(flow),
        }
        if drawn < count:
            read = partial(paired, rng, crops, protected, landmarks)
            terms |= self._readings(rng, read, push, member) | self._looks(crops, protected, paint)
        return {name: WEIGHTS[name] * value for name, value in terms.items()}

    def _readings(
        self, rng: np.random.Generator, read: Callable[..., tuple], push: Tensor, member: int
    ) -> dict[str, Tensor]:
        """What classifiers and matchers make of the change. Each reader sees half of the batch."""
        genders, distances = [], []
        halves = np.array_split(rng.permutation(len(push)), 2)
        for number, reader in enumerate(self.readers):
            rows = halves[number % 2]
            before, after = read(reader.describe, reader.portrait, rows)
            changes = [new - old for old, new in zip(before, after, strict=True)]
            genders.append(torch.stack(self._gender(reader, changes, push[rows])))
            if number < len(self.matchers):
                mean = reader.gaps[-1].mean
                distances.append(losses.identity_distance(after[-1] - mean, before[-1] - mean))
        gender, gap = self.shares @ torch.stack(genders)
        before, after = read(partial(self.classifiers, member=member), False, np.arange(len(push)))
        return {
            "gender": gender,
            "gap": gap,
            "matching": torch.stack(distances).mean(),
            "auxiliary": F.smooth_l1_loss((after - before) / 4, push[:, 0]),
        }

    def _looks(self, crops: Tensor, protected: Tensor, paint: Tensor) -> dict[str, Tensor]:
        fake, genuine = (
            F.avg_pool2d(faces[:, :, 48:240, 32:224], 2)
            for faces in (protected, crops[: len(crops) // 2])
        )
        return {
            "pixels": F.mse_loss(protected, crops),
            **blemishes(self.parser(F.avg_pool2d(crops, 2))[0], paint),
            **losses.adversarial(self.companions, fake, genuine),
        }
