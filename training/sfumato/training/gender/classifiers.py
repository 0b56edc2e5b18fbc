"""Trains the auxiliary gender classifiers under one of the paper's schemes."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.classifiers import Classifiers
from sfumato.pipeline.geometry import chain, matcher_transform, reframe
from sfumato.runtime.alignment import MATCHER_SIZE
from sfumato.training.augment import jitter, mirror, relight
from sfumato.training.gender.groups import Groups
from sfumato.training.loop import Trainer
from sfumato.training.photos import Photos
from sfumato.training.pictures import to_batch, to_grey
from sfumato.training.settings import TrainSettings
from sfumato.training.soap import Soap

_HELD_OUT = 0.05
_MOST_CHECKED = 400


def entropy_diversity(correct: np.ndarray) -> float:
    """Kuncheva and Whitaker's entropy measure, from classifiers x samples of right or wrong.

    0 when the classifiers always agree, and 1 when they split as evenly as they can.
    """
    right = correct.sum(0)
    return float(np.minimum(right, len(correct) - right).mean() / (len(correct) // 2))


class ClassifiersTrainer(Trainer):
    network: Classifiers

    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        self.groups = Groups(settings, Photos(settings))
        self.network = Classifiers()
        members = len(self.network.members)
        self.repeats = self.groups.repeats(settings.scheme, members, settings.seed)
        people = self.groups.people
        held = (np.random.default_rng(settings.seed).random(people.max() + 1) < _HELD_OUT)[people]
        self.held_out = np.flatnonzero(held)[:_MOST_CHECKED]
        self.repeats[:, held] = 1e-9  # Drawn only if a gender has nobody else.
        self.optimisers = [Soap(self.network.parameters(), 3e-3)]

    def _faces(self, rng: np.random.Generator, chosen: np.ndarray, noisy: bool = True) -> Tensor:
        photos, faces = self.groups.photos, []
        for index in self.groups.indices[chosen]:
            transform = matcher_transform(photos.landmarks_xy[index])
            transform = chain(transform, jitter(rng, MATCHER_SIZE, 4, 0.06, 0.025))
            if rng.random() < 0.5:
                transform = chain(transform, mirror(MATCHER_SIZE))
            faces.append(photos.warp(index, chain(transform, reframe(48, 1, MATCHER_SIZE)), 48))
        batch = to_batch(faces, self.settings.device)
        if noisy:
            # Under noise a classifier must go by shapes, which other classifiers see too.
            batch = relight(batch)
            batch = batch + 0.25 * torch.rand_like(batch[:, :1, :1, :1]) * torch.randn_like(batch)
        return to_grey(batch) if self.settings.profile == "paper" else batch

    def losses(self, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        terms = {}
        for member, repeats in enumerate(self.repeats):
            chosen = self.groups.draw(rng, self.settings.batch or 24, repeats)
            male = self.groups.known(chosen, self.settings.device)[:, 0]
            logits = self.network(self._faces(rng, chosen), member)
            terms[f"classifier {member}"] = F.binary_cross_entropy_with_logits(logits, male)
        return terms

    def _logits(self, faces: Tensor) -> Tensor:
        return torch.stack([self.network(faces, member) for member in range(len(self.repeats))])

    def finish(self) -> dict[str, float]:
        """The paper's Table 2, on people who were kept out of training."""
        if not len(self.held_out):
            return {}
        logits = self._logits(self._faces(np.random.default_rng(0), self.held_out, noisy=False))
        correct = (logits > 0).cpu().numpy() == self.groups.male[self.held_out]
        errors = {f"error {member}": 1 - row.mean() for member, row in enumerate(correct)}
        return errors | {"entropy diversity": entropy_diversity(correct)}

    def sheet(self, rng: np.random.Generator) -> list[Tensor]:
        """Faces in order, from the most female by the classifiers' mean to the most male."""
        faces = self._faces(rng, self.groups.draw(rng, 48), noisy=False)
        return list(faces[self._logits(faces).mean(0).argsort()].chunk(4))
