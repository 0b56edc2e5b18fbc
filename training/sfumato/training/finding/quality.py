"""The two labels of a view's quality, which is their product."""

import cv2
import numpy as np
import torch
from rich.progress import track
from torch.nn import functional as F

from sfumato.models.catalogue import load_network
from sfumato.models.verifier import FACE_PX, VIEW_SIZE
from sfumato.pipeline.geometry import matcher_transform
from sfumato.runtime.alignment import MATCHER_SIZE
from sfumato.training.finding.scenes import CLEAR, Scenes
from sfumato.training.finding.views import View, spoil
from sfumato.training.generated import cached
from sfumato.training.pictures import to_batch
from sfumato.training.settings import TrainingError, TrainSettings

_SHARP_PX = 80  # Faces this high are sharp enough to stand as the truth.
_SIDE = round(VIEW_SIZE * _SHARP_PX / FACE_PX)
_SPOILT = np.dtype([("view", np.uint8, (VIEW_SIZE, VIEW_SIZE, 3)), ("agreement", np.float32)])
_COPIES = 4


def openness(faces: np.ndarray) -> np.ndarray:
    """How much of each face is in sight: 1 from the front, and near 0 in profile or hidden."""
    points = faces["landmarks"] / faces["across"][:, None]
    between_eyes = (points[:, 1] - points[:, 0]).real
    down = abs(points[:, 3:].mean(1) - points[:, :2].mean(1))
    frontal = np.clip((between_eyes / (down + 1e-6) - 0.15) / 0.6, 0.02, 1)
    legible = np.clip((faces["clarity"] - 0.4) / (CLEAR + 0.1 - 0.4), 0.02, 1)
    hidden = np.array([1, 0.6, 0.15])[faces["hidden"].clip(0, 2)]
    return frontal * legible * hidden * np.where(faces["profile"], 0.5, 1)


def _worsen(rng: np.random.Generator, picture: np.ndarray) -> np.ndarray:
    """The face from further away, and perhaps out of focus, dim, noisy or partly covered."""
    if rng.random() < 0.15:
        corner = rng.integers(_SIDE // 10, 7 * _SIDE // 10, 2)
        far = corner + rng.integers(_SIDE // 5, 3 * _SIDE // 5, 2)
        colour = picture[tuple(rng.integers(_SIDE, size=2))]
        picture = cv2.rectangle(picture.copy(), corner.tolist(), far.tolist(), colour.tolist(), -1)
    if rng.random() < 0.2:
        picture = cv2.GaussianBlur(picture, (0, 0), rng.uniform(1, 6))
    side = round(_SIDE * np.exp(rng.uniform(np.log(0.14), 0)))
    small = cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA)
    if rng.random() < 0.2:
        small = cv2.convertScaleAbs(small, alpha=rng.uniform(0.05, 0.6))
    return cv2.resize(spoil(rng, small, 0.25), (_SIDE, _SIDE))


def spoilt_views(settings: TrainSettings, scenes: Scenes) -> np.ndarray:
    """Views of sharp faces made worse, each with the cosine of its embedding to the sharp one's."""
    count = settings.samples or 1000

    @torch.no_grad()
    def build() -> np.ndarray:
        encoder = load_network(settings.trained("encoder"))
        encoder.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        faces = scenes.sure[(scenes.sure["height"] >= _SHARP_PX) & (openness(scenes.sure) > 0.5)]
        if not len(faces):
            raise TrainingError(f"the verifier needs clear faces of {_SHARP_PX} px or more")
        rng = np.random.default_rng(0)
        odds = np.where(scenes.kinds[faces["picture"]] == "portrait", 0.3, 1)
        views, embeddings = [], []
        for face in track(rng.choice(faces, count, p=odds / odds.sum()), "spoiling faces"):
            view = View(face["centre"], _SHARP_PX / face["height"] / face["across"], _SIDE)
            sharp = view.cut(scenes.paths[face["picture"]])
            copies = [sharp, *(_worsen(rng, sharp) for _ in range(_COPIES))]
            points = view.place(face["landmarks"])
            transform = matcher_transform(np.stack([points.real, points.imag], 1))
            crops = [cv2.warpAffine(copy, transform, (MATCHER_SIZE,) * 2) for copy in copies]
            embeddings.append(F.normalize(encoder(to_batch(crops))))
            views += [cv2.resize(copy, (VIEW_SIZE,) * 2) for copy in copies[1:]]
        # All faces share a mean, which says nothing of who they are.
        centred = torch.stack(embeddings) - torch.stack(embeddings)[:, 0].mean(0)
        agreement = F.cosine_similarity(centred[:, 1:], centred[:, :1], dim=2).clamp(0, 1)
        return np.array(list(zip(views, agreement.flatten().tolist(), strict=True)), _SPOILT)

    return cached(settings.cache(f"spoilt-{scenes.digest}-{count}.npy"), build)
