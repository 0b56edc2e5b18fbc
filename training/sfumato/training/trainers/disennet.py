"""Trains DisenNet with the paper's five losses, and its shaper with it."""

import zlib
from collections.abc import Callable
from functools import partial
from itertools import cycle

import numpy as np
import torch
from rich.progress import track
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.discriminator import MultiScaleDiscriminator
from sfumato.models.disennet import FLOW_PX, LEFT, TOP, WINDOW, DisenNet, inner, matcher_view
from sfumato.models.encoder import IdentityEncoder
from sfumato.models.generator import LATENT_SIZE
from sfumato.models.network import Network
from sfumato.models.traits import Traits
from sfumato.pipeline.geometry import FFHQ_XY, move_points
from sfumato.runtime.alignment import CROP_SIZE
from sfumato.training import losses
from sfumato.training.augment import mirror
from sfumato.training.blemishes import blemishes, straying
from sfumato.training.critics import Critic, backend_view
from sfumato.training.embeddings import embed, photo_embeddings
from sfumato.training.generated import cached, fingerprint, load_generator
from sfumato.training.identities import Identities
from sfumato.training.importers.onnx_matcher import OnnxMatcher
from sfumato.training.listings import labels_under
from sfumato.training.loop import Trainer
from sfumato.training.photos import Photos, main_landmarks
from sfumato.training.pictures import to_batch
from sfumato.training.settings import TrainSettings
from sfumato.training.soap import Soap
from sfumato.training.virtual import aligned_crops, mapped_faces

WEIGHTS = {
    "identity": 0.65,
    "shaped identity": 0.65,
    "visual": 3.0,
    "attribute": 0.05,
    "reconstruction": 2.0,
    "adversarial": 0.04,
    "discriminator": 1.0,
    "rough": 45.0,
    "chroma": 5.0,
    "stretch": 1.0,
    "bend": 6.0,
    "fading": 0.5,
    "eyes": 1.5,
    "lips": 1.0,
    "rim": 150.0,
    "bridge": 120.0,
    "steps": 0.03,
    "around": 0.5,
    "complexion": 1.5,
}
_SHAKE = 0.2
_OVERDRIVE = 1.2  # Of the fields in service. Matchers that it never met need more than its critics.
_JUDGED = 2  # Faces that one critic sees at a time. The critics take turns.
_WITHHELD = 0.1  # The share of faces drawn with no second embedding, as in `both` mode.
_STYLE_AXES = 160
_SHARED = 2  # Faces of each batch that also go through the attribute loss.


class DisenNetTrainer(Trainer):
    network: DisenNet

    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        self.photos = Photos(settings)
        names = ["encoder", *["encoder2"] * settings.checkpoint("encoder2").exists()]
        paths = [settings.trained(name) for name in names]
        self.encoders = [IdentityEncoder.load(path).to(settings.device) for path in paths]
        self.styles, self.faces = mapped_faces(settings, self.photos)
        self._describe_faces(fingerprint(*paths))
        embed_photos = partial(photo_embeddings, settings, self.photos)
        parts = list(map(embed_photos, self.encoders, map(fingerprint, paths)))
        labels = labels_under(settings.data)
        groups = [labels[path].get("race", "") for path in self.photos.paths]
        self.people = Identities(parts, groups)
        self.sizes, self.identities = self.people.sizes, self.people.real

        speed_up: Callable[..., Callable] = partial(
            torch.compile, dynamic=False, disable=not settings.compile
        )
        self.critics = [
            Critic(speed_up(encoder), self.identities, part)
            for encoder, part in zip(self.encoders, parts, strict=True)
        ]
        for path in settings.teachers:
            teacher = OnnxMatcher(path).to(settings.device)
            theirs = embed_photos(teacher, fingerprint(path))
            self.critics.append(
                Critic(speed_up(partial(teacher, shake=_SHAKE)), self.identities, theirs)
            )

        self.network = DisenNet(
            self.sizes[0],
            fine=True,
            second_size=sum(self.sizes[1:]),
            overdrive=_OVERDRIVE,
            style_axes=_STYLE_AXES,
        )
        assert self.network.shaper
        self.shaper = self.network.shaper
        self.shaper.fit_axes(self.styles[:, -1].cpu(), _held(settings))
        self.generator = load_generator(settings).requires_grad_(False)
        self.draw = speed_up(self.generator)
        self.network.mean_embedding.copy_(parts[0].mean(0))
        if self.network.second_size:
            self.network.mean_second.copy_(parts[1].mean(0))
        self.fields = speed_up(self.network.fields)
        self.companions = MultiScaleDiscriminator((32, 48, 96))
        painting = [p for p in self.network.parameters() if p is not self.shaper.to_steps.weight]
        self.optimisers = [
            Soap([{"params": painting}, {"params": self.shaper.parameters(), "lr": 2e-3}], 1.5e-3),
            Soap(self.companions.parameters(), 1e-3, betas=(0.5, 0.99)),
        ]

    def adopt(self, stored: Network) -> None:
        """An older checkpoint fills its part of each tensor. What it lacks starts at 0."""
        if stored.config.get("second_size", 0) > self.network.second_size:
            self.settings.trained("encoder2")
        own = self.network.state_dict()
        for name, tensor in stored.state_dict().items():
            own[name][: len(tensor)] = tensor

    def _describe_faces(self, encoders: str) -> None:
        """The landmarks and the embedding of each virtual face."""

        def landmarks() -> np.ndarray:
            found = main_landmarks(track(self.faces, "finding landmarks"))
            return np.stack([FFHQ_XY if points is None else points for points in found])

        def views(indices: np.ndarray) -> Tensor:
            return matcher_view(to_batch(self.faces[indices], self.settings.device))

        name = f"{hash_of(self.faces)}-{encoders}"
        self.landmarks_xy = cached(
            self.settings.cache(f"landmarks-{hash_of(self.faces)}.npy"), landmarks
        )
        own = cached(
            self.settings.cache(f"own-{name}.npy"),
            lambda: np.hstack([embed(e, views, len(self.faces)) for e in self.encoders]),
        )
        self.own_embeddings = torch.tensor(own, device=self.settings.device)

    def _virtual(self, rng: np.random.Generator, count: int) -> tuple[Tensor, np.ndarray, Tensor]:
        chosen = rng.integers(len(self.faces), size=count)
        faces, landmarks = self.faces[chosen], self.landmarks_xy[chosen]
        for index in np.flatnonzero(rng.random(count) < 0.5):
            faces[index] = faces[index, :, ::-1]
            landmarks[index] = move_points(landmarks[index, [1, 0, 2, 4, 3]], mirror(CROP_SIZE))
        return to_batch(faces, self.settings.device), landmarks, self.own_embeddings[chosen]

    def _shaped(
        self, rng: np.random.Generator, identities: Tensor
    ) -> tuple[Tensor, np.ndarray, Tensor, dict[str, Tensor]]:
        """As `_virtual`, drawn anew for each identity, and then the penalties on that."""
        chosen = rng.integers(len(self.faces), size=len(identities))
        styles, landmarks = self.styles[chosen], self.landmarks_xy[chosen]
        steps = self.shaper.steps(self.network.centre(identities[:, : self.sizes[0]]), styles)
        draw = self.draw if self.network.training else self.generator
        faces = draw(self.shaper.moved(styles, steps)).clamp(-1, 1)
        with torch.no_grad():
            own = torch.cat([F.normalize(e(matcher_view(faces))) for e in self.encoders], 1)
        terms = straying(faces, to_batch(self.faces[chosen], self.settings.device), landmarks)
        return faces, landmarks, own, terms | {"steps": steps.square().mean()}

    def losses(self, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        count = self.settings.batch or 8
        identities, groups = self.people.draw(rng, count)
        # Half are plain, as pseudonyms' are. The discriminator takes those for genuine.
        plain, landmarks, own = self._virtual(rng, count // 2)
        shaped, shaped_landmarks, shaped_own, terms = self._shaped(rng, identities[len(plain) :])
        virtual, own = torch.cat([plain, shaped]), torch.cat([own, shaped_own])
        landmarks = np.concatenate([landmarks, shaped_landmarks])
        # The last face of the batch is a real one with its own identity: the reconstruction case.
        person = rng.integers(len(self.photos), size=1)
        real = to_batch(aligned_crops(self.photos, person), self.settings.device)
        crops = torch.cat([virtual, real])
        attributes = self.network.attributes(crops)
        itself = self.identities[person]
        told = torch.cat([identities, itself])
        told[:, self.sizes[0] :] *= torch.rand_like(told[:, :1]) > _WITHHELD
        flow, shade = self.fields(told, torch.cat([own, itself]), attributes)
        protected, rebuilt = self.network.paint(crops, flow, shade).split(count)
        landmarks = _follow(landmarks, flow[:count].detach())
        mismatches = self._mismatches(rng, backend_view(rng, protected, landmarks), identities)
        self.people.record(groups, mismatches)
        terms["identity"] = mismatches[: len(plain)].mean()
        terms["shaped identity"] = mismatches[len(plain) :].mean()
        terms |= blemishes(flow[:count], shade[:count], landmarks)
        # The discriminator sees each face before and after, so it learns the changes and not the
        # faces. Both are resampled: given that blur to spot, it would forbid any flow.
        genuine = inner(plain)
        genuine = self.network.move(genuine, 0.1 * torch.randn_like(genuine[:, :2, :5, :5]))
        shown = self.network.attributes(protected[:_SHARED])
        terms |= {
            "visual": F.mse_loss(inner(protected), inner(virtual)) / 2,
            "attribute": losses.attribute_distance(
                shown, [level[:_SHARED].detach() for level in attributes]
            ),
            "reconstruction": F.mse_loss(inner(rebuilt), inner(real)) / 2,
        }
        terms |= losses.adversarial(
            self.companions, F.avg_pool2d(inner(protected), 2), F.avg_pool2d(genuine, 2)
        )
        return {name: WEIGHTS[name] * value for name, value in terms.items()}

    def _mismatches(self, rng: np.random.Generator, views: Tensor, identities: Tensor) -> Tensor:
        turns = cycle(rng.permutation(len(self.critics)))
        shares = zip(turns, views.split(_JUDGED), identities.split(_JUDGED), strict=False)
        return torch.cat([self.critics[n].distances(*share) for n, *share in shares])

    def finish(self) -> dict[str, float]:
        groups = zip(self.people.names, self.people.mismatch, strict=True)
        return {f"mismatch of {name}": mismatch for name, mismatch in groups if name and mismatch}

    def sheet(self, rng: np.random.Generator) -> list[Tensor]:
        people = rng.integers(len(self.photos), size=7)
        virtual, _, own, _ = self._shaped(rng, self.identities[people])
        protected = self.network(
            self.identities[people], virtual, own, self.network.attributes(virtual)
        )
        return [to_batch(aligned_crops(self.photos, people)), virtual, protected]


def _held(settings: TrainSettings) -> Tensor:
    """A look is chosen by its traits, so shaping must leave those as they are."""
    path = settings.checkpoint("traits")
    return Traits.load(path).from_style.weight if path.exists() else torch.zeros(1, LATENT_SIZE)


def _follow(landmarks_xy: np.ndarray, flow: Tensor) -> np.ndarray:
    """Where the flow takes the landmarks: a backend aligns on them there."""
    places = torch.tensor((landmarks_xy - (LEFT, TOP) + 0.5) * 2 / WINDOW - 1).to(flow)
    fetched = F.grid_sample(flow, places[:, None], align_corners=False)
    return landmarks_xy - FLOW_PX * fetched[:, :, 0].mT.cpu().numpy()


def hash_of(faces: np.ndarray) -> str:
    return f"{len(faces)}-{zlib.crc32(faces[0].tobytes()):x}"
