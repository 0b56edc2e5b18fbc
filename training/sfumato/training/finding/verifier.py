"""Trains the verifier on faces and on what the detector mistakes for faces."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.verifier import FACE_PX, VIEW_SIZE, Verifier
from sfumato.training.finding.lookalikes import lookalikes
from sfumato.training.finding.quality import openness, spoilt_views
from sfumato.training.finding.scenes import CLEAR, MIRRORED, Scenes
from sfumato.training.finding.views import View, expose, spoil
from sfumato.training.importers.resnet import start_judge
from sfumato.training.importers.yunet import read_yunet
from sfumato.training.loop import Trainer
from sfumato.training.pictures import to_batch, to_pictures
from sfumato.training.settings import TrainingError, TrainSettings
from sfumato.training.soap import Soap, in_proportion

_MIDDLE = (VIEW_SIZE - 1) / 2 * (1 + 1j)
_THAWED_SHARE = 0.2  # The first layers cost the most to train, and have settled by then.


class _Framing(NamedTuple):
    """Standard deviations of a view's errors: in radians, log zoom and face heights."""

    roll: float
    zoom: float
    shift: float


_SETTLED = _Framing(0.12, 0.09, 0.05)  # As after a first reading.
_ROUGH = _Framing(0.45, 0.2, 0.11)  # As the detector gives it.


def _wanted(face: np.ndarray, view: View) -> np.ndarray:
    """The locator's 17 outputs for a face in a view. NaN is unknown."""
    landmarks = face["landmarks"][MIRRORED] if view.mirrored else face["landmarks"]
    points = (view.place(np.array([face["centre"], *landmarks])) - _MIDDLE) / FACE_PX
    sizes = np.log(np.array([face["width"], face["height"]]) * abs(view.factor) / FACE_PX)
    wanted = np.concatenate([[1], sizes, points.view(float), [np.nan, np.nan]])
    if face["clarity"] < CLEAR - 0.15:
        wanted[5:15] = np.nan
    if face["height"] >= 24:
        wanted[16] = openness(face[None])[0]
    return wanted


def _cut_out(rng: np.random.Generator, view: np.ndarray) -> np.ndarray:
    """The middle alone on a plain ground, as on a poster or a video call: no neck gives it away."""
    ground = cv2.resize(rng.integers(40, 200, (2, 2, 3), np.uint8), view.shape[:2])
    middle = (VIEW_SIZE / 2, VIEW_SIZE / 2 - rng.uniform(0, 6))
    oval = middle, (FACE_PX * rng.uniform(1, 1.5), FACE_PX * rng.uniform(1.15, 1.6)), 0
    inside = cv2.ellipse(np.zeros(view.shape[:2], np.uint8), oval, (1,), -1)
    return cv2.copyTo(view, inside, ground)


class VerifierTrainer(Trainer):
    network: Verifier

    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        self.scenes = Scenes(settings)
        self.network = Verifier()
        locator, judge = self.network.locator, self.network.judge
        locator.yunet.load_state_dict(read_yunet(settings.wheel("yuface")).state_dict())
        if settings.backbone:
            start_judge(judge, settings.backbone)
        elif not settings.checkpoint("verifier").exists():
            raise TrainingError("a new verifier needs --backbone, an ImageNet ResNet-18")
        self._lookalikes = lookalikes(settings, self.scenes)
        self._spoilt = spoilt_views(settings, self.scenes)
        self._odds = self.scenes.odds(20, portrait=0.12)
        odds = self._lookalikes["clarity"] ** 0.7
        odds *= np.where(self.scenes.kinds[self._lookalikes["picture"]] == "negative", 1.5, 1)
        self._lookalike_odds = np.cumsum(odds) / odds.sum()
        added = [locator.fine, locator.coarse, locator.summary, locator.mend]
        groups = [
            {"params": [p for part in parts for p in part.parameters()], "lr": rate}
            for parts, rate in (
                ([judge.stem, judge.blocks], 6e-4),
                ([*added, judge.placed, judge.decide], 1e-3),
            )
        ]
        self.optimisers = [
            Soap(in_proportion(locator.yunet, 1e-3), lr=0),
            torch.optim.AdamW(groups, weight_decay=0.05, fused=True),
        ]

    def _cut(
        self, rng: np.random.Generator, face: np.ndarray, framing: _Framing, turn: float = 0
    ) -> tuple[np.ndarray, View]:
        """The face as a camera might have seen it: often from further away."""
        error = np.exp(complex(rng.normal(0, framing.zoom), turn + rng.normal(0, framing.roll)))
        centre = face["centre"] + complex(*rng.normal(0, framing.shift, 2)) * face["height"]
        factor = FACE_PX / face["height"] / face["across"] * error
        view = View(centre, factor, VIEW_SIZE, rng.random() < 0.5)
        side = round(VIEW_SIZE * rng.uniform(0.25, 0.8)) if rng.random() < 0.25 else VIEW_SIZE
        cut = expose(
            rng, view.cut(self.scenes.paths[face["picture"]], self.scenes.ground(rng, VIEW_SIZE))
        )
        if rng.random() < 0.12:
            cut = _cut_out(rng, cut)
        cut = spoil(rng, cv2.resize(cut, (side, side), interpolation=cv2.INTER_AREA), 0.08)
        cut = cv2.resize(cut, (VIEW_SIZE, VIEW_SIZE))
        if rng.random() < 0.1:  # The picture's edge.
            np.rot90(cut, int(rng.integers(4)))[: rng.integers(5, 2 * VIEW_SIZE // 5)] = 0
        return cut, view

    def _draw(self, rng: np.random.Generator) -> np.ndarray:
        return self.scenes.sure[np.searchsorted(self._odds, rng.random())]

    def _face(self, rng: np.random.Generator, framing: _Framing) -> tuple[np.ndarray, np.ndarray]:
        face = self._draw(rng)
        cut, view = self._cut(rng, face, framing)
        return cut, _wanted(face, view)

    def _other(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A lookalike; or a piece of a face, as a fine level of the search sees a large one."""
        face = self._draw(rng).copy()
        if face["height"] > 120 and rng.random() < 0.3:
            face["centre"] += complex(*rng.normal(0, 0.25, 2)) * face["height"]
            face["height"] *= rng.uniform(0.08, 0.3)
        else:
            face = self._lookalikes[np.searchsorted(self._lookalike_odds, rng.random())]
        turn = rng.uniform(0, 2 * np.pi) * (rng.random() < 0.4)
        return self._cut(rng, face, _ROUGH, turn)[0], np.array([0] + [np.nan] * 16)

    def _turned(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A face far from upright. The locator must say so, for another turn to be tried."""
        cut, _ = self._cut(rng, self._draw(rng), _SETTLED, rng.uniform(0.45, 1.55) * np.pi)
        return cut, np.array([0] + [np.nan] * 16)

    def _batch(self, rng: np.random.Generator, count: int) -> tuple[Tensor, Tensor]:
        """First `count` views of no face, and then faces. The judge is shown as many of each."""
        few = max(1, count // 6)
        samples = [self._other(rng) for _ in range(count)]
        samples += [self._turned(rng) for _ in range(few)]
        samples += [self._face(rng, _SETTLED) for _ in range(4 * few)]
        samples += [self._face(rng, _ROUGH) for _ in range(3 * few)]
        for spoilt in self._spoilt[rng.integers(len(self._spoilt), size=few)]:
            view = spoilt["view"][:, ::-1] if rng.random() < 0.5 else spoilt["view"]
            samples.append((view, np.array([np.nan] * 15 + [spoilt["agreement"], np.nan])))
        views, wanted = zip(*samples, strict=True)
        seen = to_batch(views, self.settings.device)
        return seen, torch.from_numpy(np.stack(wanted)).to(seen)

    def losses(self, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        if progress > _THAWED_SHARE:
            yunet, judge = self.network.locator.yunet, self.network.judge
            for part in (yunet.stem, yunet.stages[0], judge.stem, judge.blocks[:2]):
                part.requires_grad_(False)
        count = self.settings.batch or 18
        seen, wanted = self._batch(rng, count)
        known, wanted = wanted.isfinite(), wanted.nan_to_num()
        # Landmarks need more digits than bfloat16 has, so the last steps are taken in full.
        with torch.autocast(
            seen.device.type, enabled=self.settings.mixed_precision and progress < 0.9
        ):
            ours, summary = self.network.locator(seen)
        judged = self.network.judge(seen[: 2 * count], summary[: 2 * count].detach())[:, 0]
        is_face = (torch.arange(len(judged)) >= count).to(seen)
        chances = F.binary_cross_entropy_with_logits(ours, wanted.clamp(0, 1), reduction="none")
        lengths = F.smooth_l1_loss(ours, wanted, reduction="none", beta=0.01)

        def mean(errors: Tensor, start: int, stop: int) -> Tensor:
            return (errors * known)[:, start:stop].sum() / known[:, start:stop].sum().clamp_min(1)

        return {
            "judge": F.binary_cross_entropy_with_logits(judged.float(), is_face),
            "upright": mean(chances, 0, 1),
            "box": 3 * mean(lengths, 1, 5),
            "landmarks": 25 * mean(lengths, 5, 15),
            "quality": mean(chances, 15, 17),
        }

    def sheet(self, rng: np.random.Generator) -> list[Tensor]:
        """Views with their landmarks, and bars for the score and the quality."""
        seen, _ = self._batch(rng, 18)
        drawn = to_pictures(seen)
        for picture, reading in zip(drawn, self.network(seen).cpu(), strict=True):
            for point in reading[5:15].view(5, 2).round().int().tolist():
                cv2.circle(picture, point, 1, (255, 0, 0))
            picture[:3, : int(VIEW_SIZE * reading[0].sigmoid())] = 0, 255, 0
            picture[4:7, : int(VIEW_SIZE * reading[15])] = 0, 128, 255
        return list(to_batch(drawn).split(15))
