"""Trains the compact ensemble, with the paper's pixel, matching and gender losses."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import torch
from rich.progress import track
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.discriminator import MultiScaleDiscriminator
from sfumato.models.disennet import inner
from sfumato.models.encoder import Encoder
from sfumato.models.parser import Parser
from sfumato.models.san import San
from sfumato.training import losses
from sfumato.training.critics import backend_view
from sfumato.training.gender import examples
from sfumato.training.gender.blemishes import blemishes
from sfumato.training.gender.ensemble import EnsembleTrainer
from sfumato.training.gender.probes import descriptions, fit_probe
from sfumato.training.generated import fingerprint
from sfumato.training.importers.onnx_matcher import OnnxMatcher
from sfumato.training.importers.resnet import ResNet
from sfumato.training.settings import TrainSettings
from sfumato.training.soap import Soap

WEIGHTS = {
    "gender": 1.0,
    "auxiliary": 0.3,
    "matching": 2.5,
    "pixels": 3.0,
    "spill": 60.0,
    "blotches": 2.0,
    "streaks": 55.0,
    "rough": 100.0,
    "chroma": 10.0,
    "stretch": 2.0,
    "adversarial": 0.15,
    "discriminator": 1.0,
    "examples": 10.0,
}
IMITATION = 0.06  # The share of the budget spent on generated examples, before real faces.


@dataclass
class Reader:
    """A frozen network in one framing: `stages` gives feature maps, then perhaps an embedding."""

    source: Path
    stages: Callable[[Tensor], list[Tensor]]
    portrait: bool = False
    probes: list[Tensor] = field(default_factory=list)
    mean_embedding: Tensor | None = None

    def describe(self, faces: Tensor) -> tuple[list[Tensor], Tensor | None]:
        outputs = self.stages(faces)
        embedding = F.normalize(outputs[-1]) if outputs[-1].ndim == 2 else None
        return descriptions([output for output in outputs if output.ndim == 4]), embedding

    def read(self, faces: Tensor) -> tuple[Tensor, Tensor | None]:
        vectors, embedding = self.describe(faces)
        scores = [vector @ probe for probe, vector in zip(self.probes, vectors, strict=True)]
        if embedding is not None and self.mean_embedding is not None:
            embedding = embedding - self.mean_embedding
        return torch.cat(scores, 1), embedding


def _matcher_stages(matcher: OnnxMatcher, faces: Tensor) -> list[Tensor]:
    *maps, embedding = matcher.stages(faces)
    last_of_each_size = {stage.shape[-1]: stage for stage in maps if stage.shape[-1] <= 28}
    return [*last_of_each_size.values(), embedding]


def _encoder_stages(encoder: Encoder, faces: Tensor) -> list[Tensor]:
    return [encoder.middle(faces)[:, :, None, None], encoder(faces)]


class SanTrainer(EnsembleTrainer):
    network: San

    def __init__(self, settings: TrainSettings) -> None:
        super().__init__(settings, San)
        speed_up: Callable[..., Callable] = partial(
            torch.compile, dynamic=False, disable=not settings.compile
        )
        self.readers = [
            Reader(path, partial(_matcher_stages, OnnxMatcher(path).to(settings.device)))
            for path in settings.teachers
        ] or [Reader(settings.trained("encoder"), partial(_encoder_stages, self.encoder))]
        self.general = []
        if settings.backbone:
            resnet = ResNet(settings.backbone, settings.device)
            self.general = [
                Reader(settings.backbone, lambda x: resnet.stages(x)[1:], portrait)
                for portrait in (False, True)
            ]
        self.parser = Parser.load(settings.trained("parser")).to(settings.device)
        self._fit_probes()
        self.pairs = examples.gender_pairs(settings, self.classifiers)
        self.readers[0].stages = speed_up(self.readers[0].stages)
        self.retouch = speed_up(self.network.retouch)
        self.companions = MultiScaleDiscriminator((32, 48, 96))
        self.optimisers = [
            Soap(self.network.parameters(), 3e-3),
            Soap(self.companions.parameters(), 1e-3, betas=(0.5, 0.99)),
        ]

    @torch.no_grad()
    def _fit_probes(self) -> None:
        rng = np.random.default_rng(self.settings.seed)
        chosen = self.sample()
        male = torch.tensor(self.groups.male[chosen], device=self.settings.device)
        for reader in (*self.readers, *self.general):
            network = f"{fingerprint(reader.source)}-{reader.portrait:d}"
            name = f"{network}-{self.groups.digest}-{len(chosen)}"
            path = self.settings.cache(f"probes-{name}.safetensors")
            if not path.exists():
                found = []
                for batch in track(np.array_split(chosen, -(-len(chosen) // 8)), "fitting probes"):
                    views = backend_view(rng, *self.faces(batch), reader.portrait)
                    found.append(reader.describe(views))
                vectors, embeddings = zip(*found, strict=True)
                fitted = {
                    str(number): fit_probe(torch.cat(parts), male)
                    for number, parts in enumerate(zip(*vectors, strict=True))
                }
                if embeddings[0] is not None:
                    fitted["mean"] = torch.cat(embeddings).mean(0)
                save_file(fitted, path)
            fitted = load_file(path, self.settings.device)
            reader.mean_embedding = fitted.pop("mean", None)
            reader.probes = [fitted[str(number)] for number in range(len(fitted))]

    def _imitate(self, rng: np.random.Generator, count: int) -> Tensor:
        before, after, male = examples.draw_examples(rng, self.pairs, count, self.settings.device)
        labels = F.pad(male, (0, self.groups.labels.shape[1] - 1), value=0.5)
        member = int(rng.integers(self.network.members))
        fields = self.network.fields(before, labels, examples.PUSH * (1 - 2 * male), member)
        error = (self.retouch(before, *fields) - after).abs()
        return error.mean() + 2 * inner(error).mean() + 0.2 * losses.roughness(fields[0])

    def losses(self, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        count = self.settings.batch or 8
        if progress < IMITATION:
            return {"examples": WEIGHTS["examples"] * self._imitate(rng, count)}
        chosen = self.groups.draw(rng, count, self.balance)
        crops, landmarks = self.faces(chosen, rng)
        labels = self.groups.known(chosen, self.settings.device)
        member = int(rng.integers(self.network.members))
        push = self.network.push(labels, member) * torch.empty_like(labels[:, :1]).uniform_(
            0.8, 1.3
        )
        flow, paint = self.network.fields(crops, labels, push, member)
        protected = self.retouch(crops, flow, paint)

        def paired(read: Callable, portrait: bool, rows: slice = slice(None)) -> tuple:
            """Readings before and after, under the same random view."""
            seed = int(rng.integers(2**62))
            pair = []
            for faces in (crops, protected):
                torch.manual_seed(seed)
                view = backend_view(
                    np.random.default_rng(seed), faces[rows], landmarks[rows], portrait
                )
                pair.append(read(view))
            return tuple(pair)

        misses, distances = [], []
        shares = [(reader, slice(None)) for reader in self.readers]
        shares += zip(self.general, (slice(count // 2), slice(count // 2, None)), strict=False)
        for reader, rows in shares:
            (before, identity), (after, kept) = paired(reader.read, reader.portrait, rows)
            misses.append(F.smooth_l1_loss(after - before, push[rows].expand_as(after)))
            if identity is not None:
                distances.append(losses.identity_distance(kept, identity))
        before, after = paired(partial(self.classifiers, member=member), False)
        terms = {
            "gender": torch.stack(misses).mean(),
            "auxiliary": F.smooth_l1_loss((after - before) / 4, push[:, 0]),
            "matching": distances[0] + 0.2 * sum(distances[1:]),
            "pixels": F.mse_loss(protected, crops),
            **blemishes(self.parser(F.avg_pool2d(crops, 2))[0], flow, paint),
        }
        fake, genuine = (
            F.avg_pool2d(f[:, :, 48:240, 32:224], 2) for f in (protected, crops[: count // 2])
        )
        terms |= losses.adversarial(self.companions, fake, genuine)
        return {name: WEIGHTS[name] * value for name, value in terms.items()}
