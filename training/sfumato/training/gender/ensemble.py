"""What the compact and the paper's SAN trainers share: faces, prototypes and label estimation."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from rich.progress import track
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.catalogue import load_network
from sfumato.models.classifiers import Classifiers
from sfumato.models.encoder import Encoder
from sfumato.models.network import Network
from sfumato.models.san import Ensemble
from sfumato.pipeline.geometry import chain, crop_transform, move_points
from sfumato.runtime.alignment import CROP_SIZE, MATCHER_SIZE
from sfumato.training.augment import jitter, mirror, relight
from sfumato.training.critics import backend_view
from sfumato.training.gender.groups import Groups
from sfumato.training.gender.probes import fit_estimator
from sfumato.training.gender.readers import Reader
from sfumato.training.loop import Trainer
from sfumato.training.photos import Photos
from sfumato.training.pictures import to_batch
from sfumato.training.settings import TrainSettings


class EnsembleTrainer(Trainer):
    network: Ensemble

    def __init__(self, settings: TrainSettings, kind: Any, **config: Any) -> None:
        """`config` is for a new network of that `kind`. A stored one keeps its own."""
        self.settings = settings
        self.groups = Groups(settings, Photos(settings))
        self.classifiers = Classifiers.load(settings.trained("classifiers")).to(settings.device)
        encoder = load_network(settings.trained("encoder")).to(settings.device)
        assert isinstance(encoder, Encoder)
        self.encoder = encoder
        path = settings.checkpoint("san")
        self.network = (
            self._regrouped(kind.load(path)) if path.exists() else self._new(kind, config)
        )
        # Small folders are drawn from more often, so that their kind of photo is learnt too.
        paths = [self.groups.photos.paths[index] for index in self.groups.indices]
        roots = [folder.resolve() for folder in settings.data]
        sources = [
            (tuple(map(path.is_relative_to, roots)), male)
            for path, male in zip(paths, self.groups.male, strict=True)
        ]
        sizes = Counter(sources)
        self.balance = np.array([sizes[source] ** -0.5 for source in sources])

    def _new(self, kind: Any, config: dict[str, Any]) -> Ensemble:
        blank = torch.zeros(1, 3, MATCHER_SIZE, MATCHER_SIZE, device=self.settings.device)
        network: Ensemble = kind(
            feature_size=self.encoder.middle(blank).shape[1],
            embedding_size=self.encoder(blank).shape[1],
            attributes=self.groups.labels.shape[1],
            members=len(self.classifiers.members),
            **config,
        )
        network.prototypes.copy_(self.groups.prototypes(network.prototypes.shape[-1]))
        return network

    def _regrouped(self, stored: Ensemble) -> Ensemble:
        """With these labels' groups, if it was trained with another number of them."""
        attributes = self.groups.labels.shape[1]
        if stored.config["attributes"] != attributes:
            network = type(stored)(**stored.config | {"attributes": attributes})
            grouped = ("prototypes", "estimator")
            kept = {k: v for k, v in stored.state_dict().items() if not k.startswith(grouped)}
            network.load_state_dict(kept, strict=False)
            network.prototypes.copy_(self.groups.prototypes(network.prototypes.shape[-1]))
            stored = network
        stored.train().requires_grad_(True).estimator.requires_grad_(False)
        return stored

    def adopt(self, stored: Network) -> None:
        """The constructor has done so."""

    @torch.no_grad()
    def fit_readers(self, readers: Sequence[Reader]) -> None:
        rng, chosen = np.random.default_rng(self.settings.seed), self.sample()
        male = torch.tensor(self.groups.male[chosen], device=self.settings.device)

        def views(portrait: bool) -> Iterator[Tensor]:
            for batch in track(np.array_split(chosen, -(-len(chosen) // 8)), "fitting probes"):
                yield backend_view(rng, *self.faces(batch), portrait)

        for reader in readers:
            name = f"gaps-{reader.name}-{self.groups.digest}-{len(chosen)}.safetensors"
            reader.fit(views(reader.portrait), male, self.settings.cache(name))

    def sample(self) -> np.ndarray:
        """As many women as men, without repeats."""
        rng, male = np.random.default_rng(self.settings.seed), self.groups.male
        count = min((self.settings.samples or 1600) // 2, male.sum(), (~male).sum())
        sides = [rng.choice(np.flatnonzero(side), count, replace=False) for side in (~male, male)]
        return np.stack(sides, 1).ravel()

    def faces(
        self, chosen: np.ndarray, rng: np.random.Generator | None = None
    ) -> tuple[Tensor, np.ndarray]:
        """Aligned crops and their landmarks; with `rng`, varied as they are in service."""
        photos, crops, landmarks = self.groups.photos, [], []
        for index in self.groups.indices[chosen]:
            points = photos.landmarks_xy[index]
            transform = crop_transform(points)
            if rng:
                transform = chain(transform, jitter(rng, CROP_SIZE, 1, 0.02, 0.005))
                if rng.random() < 0.5:
                    transform, points = chain(transform, mirror(CROP_SIZE)), points[[1, 0, 2, 4, 3]]
            crops.append(photos.warp(index, transform, CROP_SIZE))
            landmarks.append(move_points(points, transform))
        batch = to_batch(crops, self.settings.device)
        return relight(batch, 0.4) if rng else batch, np.stack(landmarks)

    def finish(self) -> dict[str, float]:
        """Fit the label estimator and the embeddings' gender gap, on the encoder as it is now."""
        rng, found = np.random.default_rng(self.settings.seed), []
        chosen = rng.permutation(len(self.groups))[: 3 * (self.settings.samples or 1600)]
        for batch in track(np.array_split(chosen, -(-len(chosen) // 8)), "estimating labels"):
            views = backend_view(rng, *self.faces(batch))
            found.append((self.encoder.middle(views), F.normalize(self.encoder(views))))
        features, embeddings = (torch.cat(parts) for parts in zip(*found, strict=True))
        labels = torch.tensor(self.groups.labels[chosen], device=features.device)
        male = labels[:, 0] == 1
        self.network.gender_gap.copy_(embeddings[male].mean(0) - embeddings[~male].mean(0))
        figures = {}
        for column, values in enumerate(labels.T):
            known = ~values.isnan()
            weight, bias, error = fit_estimator(features[known], values[known] == 1)
            self.network.estimator.weight[column], self.network.estimator.bias[column] = (
                weight,
                bias,
            )
            figures[f"label {column} error"] = error
        return figures

    def sheet(self, rng: np.random.Generator) -> list[Tensor]:
        """Faces, and below them each member's output."""
        chosen = self.groups.draw(rng, 8, self.balance)
        crops, labels = self.faces(chosen)[0], self.groups.known(chosen, self.settings.device)
        return [crops, *(self.network(crops, labels, m) for m in range(self.network.members))]
