"""Pictures in which every face is known: labelled photos, and scenes made from their faces."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from sfumato.kernels.warp import resample
from sfumato.media.codec import decode_image
from sfumato.pipeline.find.detections import Detection

_SOURCE_PX = 80
_PATCH = 1.9  # A pasted face brings this many of its heights of its photo with it.


@dataclass(frozen=True)
class Label:
    """`box` is (x, y, width, height) before the face is rolled clockwise about its centre."""

    box: tuple[float, float, float, float]
    roll_degrees: float = 0
    valid: bool = True
    clear: bool = False
    in_view: float = 1.0  # The share of the face that is in the picture. `box` is of that part.

    @property
    def centre(self) -> np.ndarray:
        return np.add(self.box[:2], np.divide(self.box[2:], 2))


@dataclass(frozen=True, eq=False)
class Case:
    """`streamed` sends the picture as a stream's first frame, and not as a still."""

    image: np.ndarray
    labels: Sequence[Label] = ()
    streamed: bool = False


def photos(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.rglob("*")) if path.suffix.lower() in (".jpg", ".png")]


def labelled(folder: Path) -> list[Case]:
    """The photos that faces.csv lists, in WIDER FACE's terms."""
    labels = defaultdict(list)
    with (folder / "faces.csv").open(encoding="utf-8-sig", newline="") as table:
        for row in csv.DictReader(table):
            x, y, width, height = (float(row[key]) for key in ("x", "y", "width", "height"))
            blur, occlusion, pose, invalid = (
                int(row.get(key) or 0) for key in ("blur", "occlusion", "pose", "invalid")
            )
            clear = height >= 48 and blur < 2 and not (occlusion or pose or invalid)
            labels[row["file"]].append(Label((x, y, width, height), 0, not invalid, clear))
    return [Case(decode_image((folder / file).read_bytes()), own) for file, own in labels.items()]


def with_unlabelled(case: Case, detect: Callable[[np.ndarray], Sequence[Detection]]) -> Case:
    """Labels leave out many faces of a crowd. Those are no stray marks, and no misses either."""
    boxes = [tuple(face.box.tolist()) for face in detect(case.image)]
    return Case(case.image, [*case.labels, *(Label(box, valid=False) for box in boxes)])


def rolled(
    image: np.ndarray, centre: np.ndarray, degrees: float, zoom: float, side: int
) -> np.ndarray:
    """A square about `centre`, turned clockwise."""
    transform = cv2.getRotationMatrix2D(centre.tolist(), -degrees, zoom)
    transform[:, 2] += (side - 1) / 2 - centre
    return resample(image, transform, (side, side))


class Paster:
    """Pastes the clear, lone faces of labelled photos onto pictures that have none."""

    def __init__(self, cases: Sequence[Case], grounds: Sequence[Case]) -> None:
        self._rng, self._grounds = np.random.default_rng(0), list(grounds)
        self._faces = [
            (case.image, label)
            for case in cases
            for label in case.labels
            if label.clear and label.box[3] >= _SOURCE_PX and _is_alone(label, case.labels)
        ]
        if not self._faces:
            raise ValueError(f"the labelled photos have no clear, lone face of {_SOURCE_PX} px")

    def scenes(
        self,
        count: int,
        size: tuple[int, int],
        grid: tuple[int, int],
        heights_px: tuple[int, int],
        most_degrees: float,
        streamed: bool,
    ) -> Iterator[Case]:
        """Each has one face somewhere in each cell of a grid of (columns, rows)."""
        rng, cell = self._rng, np.floor_divide(size, grid)
        for _ in range(count):
            image = cv2.resize(self._grounds[rng.integers(len(self._grounds))].image, size)
            labels = []
            for place in np.ndindex(grid):
                source, label = self._faces[rng.integers(len(self._faces))]
                height, degrees = rng.uniform(*heights_px), rng.uniform(-1, 1) * most_degrees
                zoom, side = height / label.box[3], round(height * _PATCH)
                x, y = cell * place + rng.integers(cell - side + 1)
                inside = np.hypot(*np.indices((side, side)) - (side - 1) / 2) < side / 2
                patch = rolled(source, label.centre, degrees, zoom, side)
                image[y : y + side, x : x + side][inside] = patch[inside]
                width = label.box[2] * zoom
                box = x + (side - width) / 2, y + (side - height) / 2, width, height
                labels.append(Label(box, degrees))
            yield Case(image, labels, streamed)

    def cut(self, count: int, in_view: float) -> Iterator[Case]:
        """Streams' first frames, each with a face that crosses one of the four edges in turn."""
        size, heights_px = np.array([640, 480]), (48, 200)
        # What rolls out of the frame comes round into this margin, which is then cut away.
        width, height = (size + 2 * heights_px[1]).tolist()
        scenes = self.scenes(count, (width, height), (1, 1), heights_px, 0, True)
        for number, scene in enumerate(scenes):
            far, axis = divmod(number % 4, 2)
            corner, sides = np.reshape(scene.labels[0].box, (2, 2))
            place, shown = self._rng.uniform(0, size - sides), sides.copy()
            shown[axis] *= in_view
            place[axis] = size[axis] - shown[axis] if far else shown[axis] - sides[axis]
            shift = (place - corner).round().astype(int)
            image = np.roll(scene.image, shift, (1, 0))[: size[1], : size[0]].copy()
            box = (*place.clip(0).tolist(), *shown.tolist())
            yield Case(image, [Label(box, in_view=in_view)], True)


def _is_alone(label: Label, labels: Sequence[Label]) -> bool:
    return all(
        other is label or np.hypot(*other.centre - label.centre) > 1.2 * label.box[3]
        for other in labels
    )
