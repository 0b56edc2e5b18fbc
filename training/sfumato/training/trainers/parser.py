"""Trains the face parser on real and generated faces, in tight and in wide crops."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.parser import PARSER_SIZE, POSE_UNIT_DEGREES, Parser
from sfumato.pipeline.geometry import chain, reframe
from sfumato.runtime.alignment import HEAD_VIEW
from sfumato.training.augment import jitter, mirror, relight, soften
from sfumato.training.celebamask import find_celebamask, read_celebamask
from sfumato.training.loop import Trainer
from sfumato.training.losses import ohem_cross_entropy
from sfumato.training.parsing_data import labelled_generated, labelled_photos
from sfumato.training.pictures import colour_classes, to_batch
from sfumato.training.settings import TrainSettings
from sfumato.training.soap import Soap


class ParserTrainer(Trainer):
    network: Parser

    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        if root := find_celebamask(settings.data):
            self.photos = self.generated = read_celebamask(settings, root)
        else:
            self.photos, self.generated = labelled_photos(settings), labelled_generated(settings)
        self.network = Parser(len(self.photos.mirrored))
        self.optimisers = [Soap(self.network.parameters(), 4e-3)]

    def _example(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        source = self.photos if rng.random() < 0.7 else self.generated
        index = rng.choice(source.usable)
        view = rng.choice([1.0, HEAD_VIEW]) if source is self.photos else 1.0
        transform = chain(
            reframe(PARSER_SIZE, view / source.view), jitter(rng, PARSER_SIZE, 3, 0.05, 0.015)
        )
        pose = source.poses[index]
        classes = source.labels[index]
        if rng.random() < 0.5:
            classes = source.mirrored[classes]
            transform, pose = chain(transform, mirror(PARSER_SIZE)), pose * (-1, 1)
        half = PARSER_SIZE // 2
        crop = cv2.warpAffine(
            source.crops[index],
            transform,
            (PARSER_SIZE, PARSER_SIZE),
            borderMode=cv2.BORDER_REPLICATE,
        )
        to_labels = chain(transform, reframe(half, 1, PARSER_SIZE))
        labels = cv2.warpAffine(
            classes,
            to_labels,
            (half, half),
            flags=cv2.INTER_NEAREST,
            borderMode=cv2.BORDER_REPLICATE,
        )
        return soften(rng, crop), labels, pose

    def _batch(self, rng: np.random.Generator, count: int) -> tuple[Tensor, Tensor, Tensor]:
        crops, labels, poses = zip(*(self._example(rng) for _ in range(count)), strict=True)
        batch = relight(to_batch(crops, self.settings.device))
        return (
            batch,
            torch.tensor(np.stack(labels)).to(batch.device).long(),
            torch.tensor(np.stack(poses)).to(batch),
        )

    def losses(self, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        crops, labels, poses = self._batch(rng, self.settings.batch or 16)
        logits, pose = self.network(crops)
        logits = logits.contiguous()
        return {
            "classes": F.cross_entropy(logits, labels),
            "hard": 0.1 * ohem_cross_entropy(logits, labels),
            "pose": 0.5 * F.smooth_l1_loss(pose, poses) / POSE_UNIT_DEGREES,
        }

    def sheet(self, rng: np.random.Generator) -> list[Tensor]:
        crops, labels, _ = self._batch(rng, 10)
        return [crops, colour_classes(labels), colour_classes(self.network(crops)[0].argmax(1))]
