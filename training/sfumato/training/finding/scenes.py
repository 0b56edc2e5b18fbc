"""The pictures that the detector and the verifier learn from, with every face in them.

Boxes in `--scenes` come from their faces.csv. The published YuNet labels the rest: the boxes in
`--data` portraits, and all landmarks, which it reads from several upright views of each face.
"""

import csv
import hashlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import torch
from rich.progress import track

from sfumato.models.detector import STRIDES, Detector
from sfumato.pipeline.find.detections import decode
from sfumato.training.finding.views import View, read_scene
from sfumato.training.generated import cached
from sfumato.training.importers.yunet import read_yunet
from sfumato.training.photos import pictures_under
from sfumato.training.pictures import to_batch
from sfumato.training.settings import TrainingError, TrainSettings

FACE = np.dtype(
    [
        ("picture", int),
        ("centre", complex),
        ("width", float),
        ("height", float),
        ("sure", bool),  # Otherwise it is neither a face to learn nor background.
        ("profile", bool),
        ("hidden", int),  # 0, 1 or 2: not at all, partly or heavily.
        ("across", complex),  # The unit direction from the left eye to the right one.
        ("landmarks", complex, 5),
        ("clarity", float),  # The teacher's mean score. Low ones come with useless landmarks.
    ]
)
MIRRORED = [1, 0, 2, 4, 3]  # The order of the landmarks after a flip.
CLEAR = 0.7
_HELD_OUT = 8  # One picture in this many is never trained on, so that thresholds can be set on it.
_SIDE = 128
_SMALLEST_MARKED_PX = 18


class Scenes:
    """`faces[i]` are the faces of `paths[i]`, whose `kinds[i]` is scene, portrait or negative."""

    def __init__(self, settings: TrainSettings, held_out: bool = False) -> None:
        folders = {
            "scene": settings.scenes,
            "portrait": settings.data,
            "negative": settings.negatives,
        }
        listed = [(path, kind) for kind in folders for path in pictures_under(folders[kind])]
        self.paths = [path for path, _ in listed]
        self.kinds = np.array([kind for _, kind in listed])
        tables = [_table(folder).read_bytes() for folder in settings.scenes]
        self.digest = hashlib.sha256(repr([listed, tables]).encode()).hexdigest()[:12]
        faces = np.array(
            cached(settings.cache(f"scenes-{self.digest}.npy"), lambda: self._label(settings))
        )
        self.faces = [faces[faces["picture"] == index] for index in range(len(listed))]
        kept = np.arange(len(listed)) % _HELD_OUT == _HELD_OUT - 1
        self.pictures = np.flatnonzero(kept == held_out)
        self._empty = self.pictures[self.kinds[self.pictures] == "negative"]
        self.sure = faces[faces["sure"] & np.isin(faces["picture"], self.pictures)]
        if not len(self.sure):
            raise TrainingError("no faces to learn from: pass --scenes, or portraits as --data")

    def odds(self, full_px: float, portrait: float) -> np.ndarray:
        """Running chances of drawing each of `sure`. Faces under `full_px` are drawn less.

        Crowds and portraits would drown the rest, so their faces count for less too.
        """
        pictures = self.sure["picture"]
        odds = np.bincount(pictures)[pictures] ** -0.4
        odds *= np.where(self.kinds[pictures] == "portrait", portrait, 1)
        odds *= np.clip(self.sure["height"] / full_px, 0, 1) ** 2
        return np.cumsum(odds) / odds.sum()

    def ground(self, rng: np.random.Generator, side: int) -> np.ndarray | None:
        """Mostly a piece of a picture with no face, to fill a view beyond its picture's edge."""
        if not len(self._empty) or rng.random() < 0.2:
            return None
        path = self.paths[rng.choice(self._empty)]
        height, width = read_scene(path).shape[:2]
        zoom = side / min(width, height) * rng.uniform(1, 2)
        return View(complex(width, height) / 2, zoom * 1j ** rng.integers(4), side).cut(path)

    def _label(self, settings: TrainSettings) -> np.ndarray:
        teacher = read_yunet(settings.wheel("yuface")).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        numbers = {path: index for index, path in enumerate(self.paths)}
        rows = [row for folder in settings.scenes for row in _listed(folder, numbers)]
        for index in track(np.flatnonzero(self.kinds == "portrait"), "finding faces"):
            rows += _found(teacher, self.paths[index], int(index))
        faces = np.array([(*row, 1, np.zeros(5), 0) for row in rows], FACE)
        marked = np.flatnonzero(faces["sure"] & (faces["height"] >= _SMALLEST_MARKED_PX))
        for start in track(range(0, len(marked), 16), "marking faces"):
            batch = marked[start : start + 16]
            faces[batch] = _marked(teacher, self.paths, faces[batch])
        return faces


def _table(folder: Path) -> Path:
    if not (folder / "faces.csv").is_file():
        raise TrainingError(f"{folder} has no faces.csv with the columns file, x, y, width, height")
    return folder / "faces.csv"


def _listed(folder: Path, numbers: dict[Path, int]) -> Iterator[tuple]:
    with _table(folder).open(encoding="utf-8-sig", newline="") as table:
        for line, row in enumerate(csv.DictReader(table), 2):
            try:
                picture = numbers[(folder / row["file"]).resolve()]
                x, y, width, height = (float(row[key]) for key in ("x", "y", "width", "height"))
                invalid, pose, hidden = (
                    int(row.get(key) or 0) for key in ("invalid", "pose", "occlusion")
                )
            except (KeyError, TypeError, ValueError) as error:
                raise TrainingError(
                    f"{_table(folder)}, line {line}: a missing photo, column or number: {error}"
                ) from error
            if min(width, height) > 0:
                centre = complex(x + width / 2, y + height / 2)
                yield picture, centre, width, height, not invalid, pose, hidden


def _found(teacher: Detector, path: Path, picture: int) -> Iterator[tuple]:
    height, width = read_scene(path).shape[:2]
    view = View(complex(width, height) / 2, 160 / max(width, height), 160)
    for face in decode([level[0].numpy() for level in teacher(to_batch([view.cut(path)]))], 0.25):
        centre = view.restore(np.array(complex(*face.box[:2] + face.box[2:] / 2)))
        yield picture, centre, *face.box[2:] / abs(view.factor), face.score > 0.8, False, 0


def _read(teacher: Detector, paths: list[Path], views: list[View]) -> tuple[np.ndarray, np.ndarray]:
    """The landmarks and the score of the face in the middle of each view."""
    maps = teacher(to_batch([view.cut(path) for path, view in zip(paths, views, strict=True)]))
    cells = np.concatenate([level.flatten(2).numpy() for level in maps], 2)
    corners, strides = cell_corners(_SIDE)
    centres = corners + (cells[:, 2] + 1j * cells[:, 3]) * strides
    scores = np.exp(-0.5 * np.logaddexp(0, -cells[:, :2]).sum(1))
    scores *= abs(centres - _SIDE / 2 * (1 + 1j)) < _SIDE / 8
    weights = scores[:, None].astype(float) ** 16 + 1e-300
    points = corners + (cells[:, 6::2] + 1j * cells[:, 7::2]) * strides
    means = (points * weights).sum(2) / weights.sum(2)
    restored = [
        view.restore(mean[MIRRORED] if view.mirrored else mean)
        for view, mean in zip(views, means, strict=True)
    ]
    return np.array(restored), scores.max(1)


def _marked(teacher: Detector, paths: list[Path], faces: np.ndarray) -> np.ndarray:
    """The teacher's landmarks lean towards upright, so each round turns the face further."""
    own = [paths[picture] for picture in faces["picture"]]
    for round_ in ([(64, False)], [(64, True)], [(56, False), (72, True), (84, False), (92, True)]):
        readings = [
            _read(
                teacher,
                own,
                [View(f["centre"], px / f["height"] / f["across"], _SIDE, flip) for f in faces],
            )
            for px, flip in round_
        ]
        points, clarity = (np.mean(values, 0) for values in zip(*readings, strict=True))
        down = points[:, 3:].mean(1) - points[:, :2].mean(1)
        across = points[:, 1] - points[:, 0] - 1j * down
        faces["across"] = np.where(clarity > 0.5, np.exp(1j * np.angle(across)), 1)
    faces["landmarks"], faces["clarity"] = points, clarity
    return faces


@cache
def cell_corners(side: int) -> tuple[np.ndarray, np.ndarray]:
    """The corner and the stride of each cell of a square picture's flattened maps."""
    cells = [
        (complex(x, y), s) for s in STRIDES for y in range(0, side, s) for x in range(0, side, s)
    ]
    corners, strides = zip(*cells, strict=True)
    return np.array(corners), np.array(strides)
