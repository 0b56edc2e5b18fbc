"""How unlike the original a protected face looks, and how much of its layout it keeps."""

from collections import defaultdict
from typing import Any

import numpy as np

from sfumato.evaluation.dataset import Dataset
from sfumato.evaluation.leak import leak
from sfumato.evaluation.lighting import skin_distance
from sfumato.evaluation.protection import Specimen
from sfumato.evaluation.similarity import (
    PictureDistance,
    parsing_agreement,
    pixel_errors,
    ssim,
)
from sfumato.evaluation.verification import interval, resampled_people
from sfumato.evaluation.views import View
from sfumato.pipeline.engine import Engine
from sfumato.pipeline.geometry import crop_transform, move_points


def _roll_degrees(landmarks_xy: np.ndarray) -> float:
    across = landmarks_xy[1] - landmarks_xy[0]
    return float(np.degrees(np.arctan2(across[1], across[0])))


def _roll_error(original: View, protected: View, in_frame: bool) -> float:
    points = original.face.landmarks_xy
    wanted = points if in_frame else move_points(points, crop_transform(points))
    return abs(_roll_degrees(protected.face.landmarks_xy) - _roll_degrees(wanted))


class Hiding:
    """Collects the picture measures of each photo, for the protected face and the controls."""

    def __init__(
        self, dataset: Dataset, engine: Engine, lpips: PictureDistance | None, in_frame: bool
    ) -> None:
        self._in_frame = in_frame
        self._dataset, self._engine, self._lpips = dataset, engine, lpips
        self._values: dict[str, dict[str, np.ndarray]] = defaultdict(
            lambda: defaultdict(lambda: np.full(len(dataset.photos), np.nan))
        )
        self._last: tuple[int, View] | None = None
        self._stranger: View | None = None

    def _pixels(self, first: np.ndarray, second: np.ndarray) -> dict[str, float]:
        measures = {"ssim": ssim(first, second), **pixel_errors(first, second)}
        return measures | ({"lpips": self._lpips(first, second)} if self._lpips else {})

    def _layout(self, before: np.ndarray, after: np.ndarray) -> dict[str, float]:
        labels, pose = self._engine.parse([before, after])
        yaw, pitch = np.abs(pose[1] - pose[0])
        return parsing_agreement(labels[0], labels[1]) | {"yaw_error": yaw, "pitch_error": pitch}

    def _measures(self, specimen: Specimen, original: View) -> dict[str, dict[str, float]]:
        measures: dict[str, dict[str, float]] = {"protected": {}}
        if protected := specimen.views.get("protected"):
            measures["protected"]["leak"] = leak(original.portrait, protected.portrait)
            measures["protected"]["roll_error"] = _roll_error(original, protected, self._in_frame)
        if specimen.before is not None and specimen.after is not None:
            measures["protected"] |= self._pixels(specimen.before, specimen.after)
            measures["protected"]["skin"] = skin_distance(specimen.before, specimen.after)
            measures["protected"] |= self._layout(specimen.before, specimen.after)
        controls = {name: specimen.views.get(name) for name in ("virtual", "mirrored")}
        for name, view in (controls | {"stranger": self._stranger}).items():
            if view:
                measures[name] = self._pixels(original.portrait, view.portrait)
                measures[name]["leak"] = leak(original.portrait, view.portrait)
                if name != "mirrored":
                    measures[name] |= self._layout(original.portrait, view.portrait)
        return measures

    def add(self, index: int, specimen: Specimen) -> None:
        original, person = specimen.views.get("unprotected"), self._dataset.people[index]
        if original is None:
            return
        if self._last and self._last[0] != person:
            self._stranger = self._last[1]
        self._last = person, original
        for variant, measures in self._measures(specimen, original).items():
            for name, value in measures.items():
                self._values[variant][name][index] = value

    @property
    def leaks(self) -> np.ndarray:
        """Each photo's leak, or NaN."""
        return self._values["protected"]["leak"]

    @property
    def skins(self) -> np.ndarray:
        """Each photo's distance in skin colour, or NaN."""
        return self._values["protected"]["skin"]

    def summary(self) -> dict[str, Any]:
        draws = np.array(list(resampled_people(self._dataset.people)))

        def describe(values: np.ndarray) -> dict[str, Any]:
            known = np.isfinite(values)
            counts = draws[:, known][draws[:, known].any(1)]
            return {
                "faces": int(known.sum()),
                "mean": float(values[known].mean()),
                "interval": interval(counts @ values[known] / counts.sum(1)),
                "median": float(np.median(values[known])),
                "p95": float(np.quantile(values[known], 0.95)),
            }

        return {
            variant: {name: describe(v) for name, v in measures.items() if np.isfinite(v).any()}
            for variant, measures in self._values.items()
        }
