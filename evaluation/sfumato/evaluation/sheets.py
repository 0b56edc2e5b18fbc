"""Picture sheets: a spread of the photos, and those that leak most."""

import cv2
import numpy as np

from sfumato.evaluation.protection import Specimen

_TILE, _ACROSS, _GAP = 192, 6, 10


def _column(specimen: Specimen) -> np.ndarray:
    """From the top: the original, the result, then any virtual face or members."""
    original = specimen.views.get("unprotected")
    pictures = [original.portrait if original else None, specimen.after]
    for name, view in specimen.views.items():
        if name.startswith(("virtual", "member")):
            pictures.append(view.image if view else None)
    blank = np.full((_TILE, _TILE, 3), 128, np.uint8)
    size = (_TILE, _TILE)
    return np.vstack(
        [
            blank if p is None else cv2.resize(p, size, interpolation=cv2.INTER_AREA)
            for p in pictures
        ]
    )


def _sheet(columns: list[np.ndarray]) -> np.ndarray:
    pitch = max(len(column) for column in columns) + _GAP
    bands, across = -(-len(columns) // _ACROSS), min(len(columns), _ACROSS)
    sheet = np.full((bands * pitch - _GAP, across * _TILE, 3), 255, np.uint8)
    for place, column in enumerate(columns):
        top, left = place // _ACROSS * pitch, place % _ACROSS * _TILE
        sheet[top : top + len(column), left : left + _TILE] = column
    return sheet


class Sheets:
    """Keeps `size` evenly spaced photos out of `total`, and one row of the highest leaks."""

    def __init__(self, size: int, total: int) -> None:
        self._spaced = set(np.linspace(0, total - 1, min(size, total)).round().astype(int))
        self._most_leaks = min(size, _ACROSS)
        self._sample: list[np.ndarray] = []
        self._leaks: list[tuple[float, np.ndarray]] = []

    def add(self, index: int, specimen: Specimen, leak: float) -> None:
        if index in self._spaced:
            self._sample.append(_column(specimen))
        if np.isfinite(leak) and sum(kept >= leak for kept, _ in self._leaks) < self._most_leaks:
            entries = [*self._leaks, (leak, _column(specimen))]
            self._leaks = sorted(entries, key=lambda entry: -entry[0])[: self._most_leaks]

    def pictures(self) -> dict[str, np.ndarray]:
        kinds = {"sample": self._sample, "leaks": [column for _, column in self._leaks]}
        return {name: _sheet(columns) for name, columns in kinds.items() if columns}
