"""Trains the face parser on real and generated faces, in tight and in wide crops."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.network import Network
from sfumato.models.parser import PARSER_SIZE, POSE_UNIT_DEGREES, Parser
from sfumato.pipeline.geometry import chain, reframe
from sfumato.runtime.alignment import HEAD_VIEW, MASK_SIZE
from sfumato.training.augment import jitter, mirror, relight, soften
from sfumato.training.celebamask import find_celebamask, read_celebamask
from sfumato.training.loop import Trainer
from sfumato.training.losses import ohem_cross_entropy
from sfumato.training.occluders import Occluders
from sfumato.training.parsing_data import (
    Labelled,
    labelled_generated,
    labelled_photos,
    labelled_scenes,
)
from sfumato.training.photos import pictures_under
from sfumato.training.pictures import colour_classes, to_batch
from sfumato.training.settings import TrainSettings
from sfumato.training.soap import Soap

_COVERED = 0.45  # The share of the examples.
_FACE_SHARE = 0.55  # Of a crop's side.


class _Example(NamedTuple):
    crop: np.ndarray
    labels: np.ndarray
    pose: np.ndarray
    front: np.ndarray


def _odds(source: Labelled) -> np.ndarray:
    """For each usable crop. Hands are rare, so they count for more."""
    odds = np.ones(len(source.usable))
    if source.hands.size:
        odds += 2 * source.hands.max((1, 2))[source.usable]
    return odds / odds.sum()


class ParserTrainer(Trainer):
    network: Parser

    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        self.occluders = None
        if root := find_celebamask(settings.data):
            self.sources = [read_celebamask(settings, root)] * 2
        else:
            self.sources = [labelled_photos(settings), labelled_generated(settings)]
            handed = [self.sources[0], *([labelled_scenes(settings)] if settings.scenes else [])]
            self.occluders = Occluders(handed, pictures_under(settings.negatives))
        self.odds = list(map(_odds, self.sources))
        self.network = Parser(len(self.sources[0].mirrored), gestures=self.occluders is not None)
        self.optimisers = [Soap(self.network.parameters(), 4e-3)]

    def adopt(self, stored: Network) -> None:
        """A checkpoint without gestures leaves those layers as they start."""
        self.network.load_state_dict(stored.state_dict(), strict=False)

    def _seen(self, rng: np.random.Generator) -> tuple[_Example, float]:
        """A labelled crop in a random framing, and how wide a view that is."""
        generated = int(rng.random() > 0.8)
        source = self.sources[generated]
        index = rng.choice(source.usable, p=self.odds[generated])
        view = HEAD_VIEW if not generated and rng.random() < 0.4 else 1.0
        transform = chain(
            reframe(PARSER_SIZE, view / source.view), jitter(rng, PARSER_SIZE, 3, 0.05, 0.015)
        )
        pose, classes = source.poses[index], source.labels[index]
        hands = source.hands[index] if source.hands.size else np.zeros_like(classes)
        if rng.random() < 0.5:
            classes = source.mirrored[classes]
            transform, pose = chain(transform, mirror(PARSER_SIZE)), pose * (-1, 1)

        def cut(picture: np.ndarray, side: int, flags: int) -> np.ndarray:
            to_side = chain(transform, reframe(side, 1, PARSER_SIZE))
            return cv2.warpAffine(picture, to_side, (side, side), None, flags, cv2.BORDER_REPLICATE)

        return _Example(
            cut(source.crops[index], PARSER_SIZE, cv2.INTER_LINEAR),
            cut(classes, MASK_SIZE, cv2.INTER_NEAREST),
            pose,
            cut(hands.astype(np.float32), MASK_SIZE, cv2.INTER_LINEAR),
        ), view

    def _example(self, rng: np.random.Generator) -> _Example:
        (crop, labels, pose, front), view = self._seen(rng)
        if self.occluders and rng.random() < _COVERED and (labels == 1).any():
            skin_rgb = np.median(crop[::2, ::2][labels == 1], 0)
            crop, alpha = self.occluders.cover(rng, crop, skin_rgb, _FACE_SHARE * len(crop) / view)
            front = np.maximum(front, cv2.resize(alpha, front.shape, None, 0, 0, cv2.INTER_AREA))
        return _Example(soften(rng, crop), labels, pose, front)

    def _batch(self, rng: np.random.Generator, count: int) -> list[Tensor]:
        crops, *truths = zip(*(self._example(rng) for _ in range(count)), strict=True)
        batch = relight(to_batch(crops, self.settings.device))
        batch = batch + 0.04 * torch.rand_like(batch[:, :1, :1, :1]) ** 2 * torch.randn_like(batch)
        return [batch, *(torch.tensor(np.stack(truth)).to(batch) for truth in truths)]

    def losses(self, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        crops, labels, poses, front = self._batch(rng, self.settings.batch or 16)
        logits, pose, *gestures = (self.network.watch if self.occluders else self.network)(crops)
        logits = logits.contiguous()
        terms = {
            "classes": F.cross_entropy(logits, labels.long()),
            "hard": 0.1 * ohem_cross_entropy(logits, labels.long()),
            "pose": 0.5 * F.smooth_l1_loss(pose, poses) / POSE_UNIT_DEGREES,
        }
        if not gestures:
            return terms
        # A face that is taken for a thing would be shown, so that mistake costs more.
        on_face = (labels > 0) & (labels < 6)
        weight = torch.where(on_face, 3 - front, 0.7)
        missed = F.binary_cross_entropy_with_logits(gestures[0][:, 0], front, weight)
        return terms | {"front": 3 * missed}

    def sheet(self, rng: np.random.Generator) -> list[Tensor]:
        crops, labels, *_ = self._batch(rng, 12)
        rows = [crops, *map(colour_classes, (labels.long(), self.network(crops)[0].argmax(1)))]
        if self.occluders:
            rows.append(torch.tanh(self.network.watch(crops)[2] / 2).expand(-1, 3, -1, -1))
        return rows
