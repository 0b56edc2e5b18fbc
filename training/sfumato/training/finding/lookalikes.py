"""What detectors take for faces in the training pictures, although no face is there."""

import numpy as np
import torch
from rich.progress import track

from sfumato.models.detector import Detector
from sfumato.training.finding.scenes import FACE, Scenes, cell_corners
from sfumato.training.finding.views import View, read_scene
from sfumato.training.generated import cached
from sfumato.training.pictures import to_batch
from sfumato.training.settings import TrainingError, TrainSettings

_FAINT_SCORE = 0.04
_MOST_IN_A_CUT = 10
_SIDE = 320


def lookalikes(settings: TrainSettings, scenes: Scenes) -> np.ndarray:
    """As `FACE` rows, whose `clarity` is the score that the detector gave.

    The trained top has learnt these very pictures, so the published one searches them too.
    """

    def build() -> np.ndarray:
        detector = Detector.load(settings.trained("detector"))
        detector.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        rng, found = np.random.default_rng(0), [np.zeros(0, FACE)]
        searched = scenes.pictures[scenes.kinds[scenes.pictures] != "portrait"]
        for picture in track(searched, "finding lookalikes"):
            for rolled, reach in ((True, 1.0), (True, 0.45), (True, 0.7), (False, 0.8)):
                height, width = read_scene(scenes.paths[picture]).shape[:2]
                zoom = _SIDE / (reach * max(width, height))
                centre = complex(*(0.5 + rng.uniform(-0.5, 0.5, 2) * (1 - reach)) * (width, height))
                view = View(centre, zoom * 1j ** rng.integers(4), _SIDE)
                found.append(_false_finds(detector, rolled, scenes, picture, view))
        return np.concatenate(found)

    found = np.array(cached(settings.cache(f"lookalikes-{scenes.digest}.npy"), build))
    if not len(found):
        raise TrainingError("nothing here is mistaken for a face: pass --scenes and --negatives")
    return found


def _false_finds(
    detector: Detector, rolled: bool, scenes: Scenes, picture: int, view: View
) -> np.ndarray:
    image, top = to_batch([view.cut(scenes.paths[picture])]), detector.rolled if rolled else None
    maps = top(*detector.trunk(image)) if top else detector(image)
    cells = np.concatenate([level[0].flatten(1).numpy() for level in maps], 1)
    if not top:
        cells = np.vstack([cells[1:6], np.ones_like(cells[0]), np.zeros_like(cells[0])])
    corners, strides = cell_corners(_SIDE)
    finds = np.zeros(len(corners), FACE)
    finds["picture"], finds["clarity"] = picture, np.exp(-np.logaddexp(0, -cells[0]))
    finds["centre"] = view.restore(corners + (cells[1] + 1j * cells[2]) * strides)
    finds["width"], finds["height"] = np.exp(cells[3:5]) * strides / abs(view.factor)
    finds["across"] = np.exp(1j * np.angle((cells[5] + 1j * cells[6]) / view.factor))
    finds = finds[(finds["clarity"] > _FAINT_SCORE) & (finds["height"] > 10)]
    finds = np.sort(finds, order="clarity")[::-1]
    kept: list[np.ndarray] = []
    for face in scenes.faces[picture]:
        finds = finds[~_overlap(finds, face, 0.6)]
    while len(finds) and len(kept) < _MOST_IN_A_CUT:
        kept.append(finds[0])
        finds = finds[~_overlap(finds, finds[0], 0.4)]
    return np.array(kept, FACE)


def _overlap(finds: np.ndarray, face: np.ndarray, reach: float) -> np.ndarray:
    return abs(finds["centre"] - face["centre"]) < reach * np.maximum(
        finds["height"], face["height"]
    )
