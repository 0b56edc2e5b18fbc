"""The generous first pass: every place where a face may be, at any roll.

Candidates are rows of one array for a whole batch. Points and directions are complex, x + iy.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from sfumato.pipeline.find.changes import Area
from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.tiles import Run, scan
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.picture import Picture

# The width and height are the face's own, however it is rolled.
_PLACE = [("centre", complex), ("width", float), ("height", float)]
CANDIDATE = np.dtype(
    [
        ("picture", int),
        *_PLACE,
        ("proposed", _PLACE),  # Where the detector put it, before the verifier moved it.
        ("across", complex),  # From the left eye to the right: of length 1, or less in doubt.
        ("first", float),  # The logits of the detector, the locator and the judge: NaN until run.
        ("upright", float),
        ("judged", float),
        ("landmarks", complex, 5),
        ("quality", float),
        ("score", float),
    ]
)
LEGIBLE_PX = 24  # A smaller face tells little if it is faint, rolled or cut as well.
_FAINTEST_SCORE, _FAINTEST_SMALL_SCORE = 0.1, 0.12
_TINY_PX, _FAINTEST_TINY_SCORE = 11, 0.5  # In a tile, where the smallest face to find is 16 px.
_IN_WINDOW = 0.8  # With less of its surroundings in view, a faint face can score this much lower.
_COARSE_FACE_PX = 24  # At a coarse level, smaller faces are better left to the finer one.


def _placed(runs: Sequence[Run]) -> np.ndarray:
    """The detector's cells in their pictures' pixels."""
    firsts = np.cumsum([0, *(len(run.tiles) for run in runs)])
    rows, scores, boxes, points = map(np.concatenate, zip(*(r.cells for r in runs), strict=True))
    rows += firsts[:-1].repeat([len(run.cells.rows) for run in runs])
    _, *columns = zip(*(tile for run in runs for tile in run.tiles), strict=True)
    transform, own, coarse, window = (np.array(column)[rows] for column in columns)
    factor, _, shift = (transform[:, 0] + 1j * transform[:, 1]).T
    centres = boxes[:, :2] + boxes[:, 2:] / 2
    origin, roll, unit = (points[:, :3] @ (1, 1j)).T  # As `Detector.search` lays them out.
    found = np.zeros(len(rows), CANDIDATE)
    found["picture"] = np.concatenate([run.numbers for run in runs])[rows]
    found["first"] = np.log(scores / (1 + 1e-6 - scores))
    found["centre"] = (centres @ (1, 1j) - shift) / factor
    found["width"], found["height"] = boxes[:, 2:].T / abs(factor)
    found["across"] = (roll - origin) / (unit - origin) * abs(factor) / factor
    found["proposed"] = found[["centre", "width", "height"]]
    found["upright"] = found["judged"] = np.nan
    least = np.where(found["height"] < LEGIBLE_PX, _FAINTEST_SMALL_SCORE, _FAINTEST_SCORE)
    least[boxes[:, 3] < _TINY_PX] = _FAINTEST_TINY_SCORE
    likely = scores >= least * np.where(window, _IN_WINDOW, 1)
    inside = ((own[:, :2] <= centres) & (centres < own[:, 2:])).all(1)
    return found[likely & inside & (boxes[:, 3] > np.where(coarse, _COARSE_FACE_PX, 6))]


def direction(landmarks: np.ndarray) -> np.ndarray:
    """The unit direction from the left eye to the right, steadied by that from eyes to mouth."""
    left_eye, right_eye, _, left_mouth, right_mouth = landmarks.T
    down = (left_mouth + right_mouth - left_eye - right_eye) / 2
    return np.exp(1j * np.angle(right_eye - left_eye - 1j * down))


def around(faces: Sequence[Detection]) -> np.ndarray:
    """A candidate on each face, numbered as if each had a picture of its own."""
    boxes = np.array([face.box for face in faces])
    found = np.zeros(len(faces), CANDIDATE)
    found["picture"] = range(len(faces))
    found["centre"] = (boxes[:, :2] + boxes[:, 2:] / 2) @ (1, 1j)
    found["height"] = boxes[:, 2:].max(1).clip(1)
    found["across"] = direction(np.array([face.landmarks_xy for face in faces]) @ (1, 1j))
    return found


def best_of(
    places: np.ndarray, merits: np.ndarray, pictures: np.ndarray, most_overlap: float
) -> np.ndarray:
    """The row of the best of each group that overlaps in one picture, best first."""
    side, centre = np.sqrt(places["width"] * places["height"]), places["centre"]
    boxes = np.stack([centre.real - side / 2, centre.imag - side / 2, side, side], 1).tolist()
    scores = np.exp(merits / 10).tolist()
    return np.array(cv2.dnn.NMSBoxesBatched(boxes, scores, pictures.tolist(), 0, most_overlap), int)


def distinct(candidates: np.ndarray) -> np.ndarray:
    """One for each place. Of two that are as likely, one that has been read already is kept."""
    merits = candidates["first"] + 1e-3 * np.isfinite(candidates["upright"])
    return candidates[best_of(candidates["proposed"], merits, candidates["picture"], 0.35)]


def propose(kit: Kit, pictures: Sequence[Picture], areas: Sequence[Area | None]) -> np.ndarray:
    """Those in and around each picture's area, or in all of it."""
    return distinct(_placed(scan(kit, pictures, areas, _IN_WINDOW * _FAINTEST_SCORE)))
