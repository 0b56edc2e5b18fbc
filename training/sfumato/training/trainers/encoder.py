"""Distils the identity encoder from a teacher matcher, block by block and then end to end."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.encoder import IdentityEncoder
from sfumato.pipeline.geometry import chain, matcher_transform
from sfumato.runtime.alignment import MATCHER_SIZE
from sfumato.training.augment import jitter, mirror, relight, soften
from sfumato.training.generated import cached, fingerprint
from sfumato.training.importers.onnx_matcher import OnnxMatcher
from sfumato.training.loop import Trainer
from sfumato.training.photos import Photos
from sfumato.training.pictures import to_batch
from sfumato.training.settings import TrainingError, TrainSettings
from sfumato.training.soap import Soap

_GUIDED_SHARE = 0.3  # For this long, blocks are fed partly by the teacher, and so learn apart.
_SECOND_SIZE, _SECOND_WIDTHS = 192, (128, 224, 224, 320, 192, 384)
_SAMPLED_FACES = 4000


class EncoderTrainer(Trainer):
    network: IdentityEncoder

    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        self.photos = Photos(settings)
        self.teacher = OnnxMatcher(settings.teacher()).to(settings.device)
        self.network = self._student()
        if len(self._targets(self._faces(np.random.default_rng(0), 2))) != len(self.network.blocks):
            raise TrainingError("an encoder's teacher must be a standard MobileFaceNet")
        self.metrics = self._sensitivities()
        self.optimisers = [Soap(self.network.parameters(), 1.5e-3)]

    def _student(self) -> IdentityEncoder:
        return IdentityEncoder(self.teacher(self._faces(np.random.default_rng(0), 2)).shape[1])

    def _targets(self, faces: Tensor) -> list[Tensor]:
        """What each block of the student should give."""
        return self.teacher.stages(faces)

    def _sensitivities(self) -> list[tuple[Tensor, Tensor]]:
        """For each stage, how much its channels and its positions matter to the embedding.

        Most of a stage's variance is ignored further on, so plain MSE spends the student badly.
        """
        rng, found = np.random.default_rng(0), []
        for _ in range(6):
            *features, embedding = self._targets(self._faces(rng, 8).requires_grad_())
            found.append(
                torch.autograd.grad((embedding * torch.randn_like(embedding)).sum(), features)
            )
        metrics = []
        for batches in zip(*found, strict=True):
            gradient = torch.cat(batches)
            gram = torch.einsum("nchw,ndhw->cd", gradient, gradient)
            gram = gram / gram.diagonal().mean() + 0.02 * torch.eye(len(gram)).to(gram)
            places = gradient.square().mean((0, 1))
            metrics.append(
                (torch.linalg.cholesky(gram).T[:, :, None, None], (places / places.mean()).sqrt())
            )
        return metrics

    def _faces(self, rng: np.random.Generator, count: int) -> Tensor:
        crops = []
        for index in rng.integers(len(self.photos), size=2 * count):
            transform = matcher_transform(self.photos.landmarks_xy[index])
            transform = chain(transform, jitter(rng, MATCHER_SIZE, 2.5, 0.04, 0.012))
            if rng.random() < 0.5:
                transform = chain(transform, mirror(MATCHER_SIZE))
            crops.append(soften(rng, self.photos.warp(index, transform, MATCHER_SIZE), 0.15))
        first, second = to_batch(crops, self.settings.device).chunk(2)
        # Smooth blends of two faces give far more identities than the photos hold.
        field = F.interpolate(torch.randn(count, 1, 4, 4).to(first), MATCHER_SIZE, mode="bilinear")
        mixed = torch.rand_like(field[:, :, :1, :1]) < 0.6
        return relight(torch.lerp(first, second, torch.sigmoid(4 * field) * mixed), 0.7)

    def losses(self, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        x = self._faces(rng, self.settings.batch or 12)
        with torch.no_grad():
            targets = self._targets(x)
        errors = []
        for block, target, (channels, places) in zip(
            self.network.blocks, targets, self.metrics, strict=False
        ):
            output = block(x)
            error = (F.conv2d(output - target, channels) * places).square().mean()
            errors.append(
                error / (F.conv2d(target - target.mean(0), channels) * places).square().mean()
            )
            # The hand-over from the teacher's features to the student's own is gradual.
            x = torch.lerp(target, output, min(1.0, progress / _GUIDED_SHARE) ** 2)
        embedding = F.mse_loss(self.network.blocks[-1](x), targets[-1]) / targets[-1].var()
        return {"features": 4 * torch.stack(errors).mean(), "embedding": embedding}

    def sheet(self, rng: np.random.Generator) -> list[Tensor]:
        """Faces, and below each its nearest neighbour by the teacher and by the student."""
        faces = self._faces(rng, 64)
        rows = [faces[:8]]
        for matcher in (self.teacher, self.network):
            embeddings = F.normalize(matcher(faces))
            rows.append(faces[(embeddings[:8] @ embeddings[8:].T).argmax(1) + 8])
        return rows


class SecondEncoderTrainer(EncoderTrainer):
    """A slimmer student, of another teacher. It learns that one's principal components."""

    def _student(self) -> IdentityEncoder:
        def components() -> np.ndarray:
            rng = np.random.default_rng(0)
            batches = range(-(-min(len(self.photos), _SAMPLED_FACES) // 16))
            theirs = torch.cat([self.teacher(self._faces(rng, 16)) for _ in batches])
            axes = torch.linalg.eigh(theirs.T @ theirs).eigenvectors[:, -_SECOND_SIZE:]
            return (axes / (theirs @ axes).std()).cpu().numpy()

        name = f"components-{fingerprint(self.settings.teacher())}-{self.photos.digest}.npy"
        self._axes = torch.tensor(cached(self.settings.cache(name), components))
        return IdentityEncoder(self._axes.shape[1], _SECOND_WIDTHS)

    def _targets(self, faces: Tensor) -> list[Tensor]:
        *features, embedding = self.teacher.stages(faces)
        return [*features, embedding @ self._axes.to(embedding)]
