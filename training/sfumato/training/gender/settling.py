"""The SAN's last stage: at the strength that is served, it shrinks its trace in embeddings.

Women are pushed one way and men the other. So whatever else a push does to a matcher's embedding
tells the gender, and the gains multiply that after training. Here the SAN changes as little as it
can, to bring retouched women and men to the same mean embedding in every teacher.
"""

import shutil
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.san import San
from sfumato.training import losses
from sfumato.training.embeddings import photo_embeddings
from sfumato.training.gender.ensemble import EnsembleTrainer
from sfumato.training.gender.readers import general_models, paired
from sfumato.training.generated import fingerprint
from sfumato.training.importers.onnx_matcher import OnnxMatcher
from sfumato.training.settings import TrainingError, TrainSettings
from sfumato.training.soap import Soap

UNSETTLED = "san-unsettled"  # The checkpoint as this stage found it.
# Warping moves matchers most and general models least, so it is the freest to change.
WEIGHTS = {"trace": 1.0, "matching": 1.0, "hiding": 2.0, "paint": 250.0, "flow": 4.0, "rough": 30.0}
_FURTHER = 0.1  # The share of its way by which a face should move classifiers more than it did.
_SHAKE = 0.1
_NEWEST = 0.05  # One batch's share in the running estimate of a gap.
_FLOOR = 0.3  # On the variances, as a share of their mean.


class Trace:
    """What one matcher's mean embeddings of women and men differ by, once they are retouched."""

    def __init__(self, embeddings: Tensor, male: Tensor) -> None:
        """From the unit embeddings of real photos."""
        men, women = embeddings[male].mean(0), embeddings[~male].mean(0)
        within = embeddings - torch.where(male[:, None], men, women)
        variances, axes = torch.linalg.eigh(torch.cov(within.T))
        whiten = axes / (variances + _FLOOR * variances.mean() + 1e-9).sqrt()
        self._across = men - women
        self._whiten = whiten / (self._across @ whiten).norm().clamp_min(1e-9)
        self._running = torch.zeros_like(self._across)

    def left(self, change: Tensor, male: Tensor) -> Tensor:
        """An estimate of the square of the gap that is left, where that of real faces is 1."""
        gap = (self._across + change[male].mean(0) - change[~male].mean(0)) @ self._whiten
        # A few faces give a noisy mean. Multiplied by anything that holds the same faces, its noise
        # would count every change against the SAN, which would then only retouch less.
        earlier, self._running = self._running, torch.lerp(self._running, gap.detach(), _NEWEST)
        return earlier @ gap


class SettlingTrainer(EnsembleTrainer):
    network: San

    def __init__(self, settings: TrainSettings) -> None:
        if not settings.teachers or (settings.batch or 8) < 4:
            raise TrainingError("--settle needs a --teacher, and a --batch of 4 or more")
        if not (start := settings.checkpoint(UNSETTLED)).exists():
            shutil.copy(settings.trained("san"), start)
        super().__init__(settings, San)
        self.start = San.load(start).to(settings.device)
        male = torch.tensor(self.groups.male, device=settings.device)
        self.traces = {}
        for path in settings.teachers:
            teacher = OnnxMatcher(path).to(settings.device)
            real = photo_embeddings(settings, self.groups.photos, teacher, fingerprint(path))
            self.traces[teacher] = Trace(real[self.groups.indices], male)
        self.readers = general_models(settings)
        self.fit_readers(self.readers)
        self.optimisers = [Soap(self.network.parameters(), 6e-4)]

    def losses(self, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        san, device = self.network, self.settings.device
        member = int(rng.integers(san.members))
        chosen = self.groups.draw(rng, self.settings.batch or 8, self.balance)
        (crops, landmarks), labels = self.faces(chosen, rng), self.groups.known(chosen, device)
        push, male = san.push(labels, member), labels[:, 0] == 1
        flow, paint = san.fields(crops, labels, push, member, balanced=True)
        known = self.start.config["attributes"]
        old_labels = F.pad(labels, (0, known), value=0.5)[:, :known]
        old_flow, old_paint = self.start.fields(crops, old_labels, push, member, balanced=True)
        protected, old = san.retouch(crops, flow, paint), san.retouch(crops, old_flow, old_paint)

        # Women and men come in turn, so each half has both. Each network sees one half.
        halves = np.array_split(np.arange(len(crops)), 2)
        traces, distances = [], []
        for number, (teacher, trace) in enumerate(self.traces.items()):
            rows, read = halves[number % 2], partial(teacher, shake=_SHAKE)
            pair = paired(rng, crops, protected, landmarks, read, False, rows)
            before, after = map(F.normalize, pair)
            traces.append(trace.left(after - before, male[rows]))
            distances.append(losses.identity_distance(after, before))

        compare, way = partial(paired, rng, old, protected, landmarks), push / san.gains.mean()
        before, after = compare(partial(self.classifiers, member=member), False, halves[0])
        hiding = _shortfall((after - before)[:, None] / 4, way[halves[0]])
        if self.readers:
            reader = self.readers[rng.integers(len(self.readers))]
            vectors = zip(*compare(reader.describe, reader.portrait, halves[1]), strict=True)
            moves = [(b - a) @ gap.probes for (a, b), gap in zip(vectors, reader.gaps, strict=True)]
            hiding = hiding + _shortfall(torch.cat(moves, 1), way[halves[1]])
        terms = {
            "trace": torch.stack(traces).mean(),
            "matching": torch.stack(distances).mean(),
            "hiding": hiding,
            "paint": F.mse_loss(paint, old_paint),
            "flow": F.mse_loss(flow, old_flow),
            "rough": losses.roughness(flow - old_flow) / 10 + losses.roughness(paint - old_paint),
        }
        return {name: WEIGHTS[name] * value for name, value in terms.items()}


def _shortfall(moved: Tensor, way: Tensor) -> Tensor:
    """`moved` is N x K: how much more male K classifiers find each face than they did."""
    return F.relu(_FURTHER * way.abs() - way.sign() * moved).mean()
