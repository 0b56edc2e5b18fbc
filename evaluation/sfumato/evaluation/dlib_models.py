"""dlib's published matcher, gender classifier, age estimator and landmarks, as judges."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from sfumato.evaluation.onnx_models import Graph
from sfumato.evaluation.views import View
from sfumato.pipeline.errors import InputError

_MEANS_RGB = np.array([122.782, 117.001, 104.298])


class _Chips:
    """dlib's own alignment, started from the subject that our detector chose."""

    def __init__(self, package: str, points: int = 5) -> None:
        # Only the files are wanted: face_recognition_models does not import on new setuptools.
        spec = find_spec(package)
        if not (spec and spec.origin and find_spec("dlib")):
            name = package.replace("_", "-")
            raise InputError(f"the dlib judge is not installed: pip install dlib-bin {name}")
        import dlib

        self.dlib: Any = dlib
        self.models = Path(spec.origin).parent / "models"
        landmarks = self.models / f"shape_predictor_{points}_face_landmarks.dat"
        self._predictor = self.dlib.shape_predictor(str(landmarks))

    def shape(self, view: View) -> Any:
        # dlib's detectors draw a square from the brows to the chin.
        centre, half = view.face.landmarks_xy.mean(0), np.sqrt(view.face.box[2:].prod()) * 0.45
        box = self.dlib.rectangle(*(round(edge) for edge in (*centre - half, *centre + half)))
        return self._predictor(np.array(view.image, order="C"), box)

    def __call__(self, view: View, size: int, padding: float) -> np.ndarray:
        image = np.array(view.image, order="C")
        return self.dlib.get_face_chip(image, self.shape(view), size, padding)


class DlibExpression:
    """The gap between the lips, the lift of their corners and the eyes' height.

    Each is a share of the distance between the eyes' outer corners. Then come, in pixels, the
    distance between the eyes' middles, and the x and y of the jaw's points 2 to 14.
    """

    def __init__(self) -> None:
        self._chips = _Chips("face_recognition_models", 68)

    def __call__(self, view: View) -> np.ndarray:
        points = np.array([complex(p.x, p.y) for p in self._chips.shape(view).parts()])
        down = (points / (points[45] - points[36])).imag
        gap, lift = down[65:68].mean() - down[61:64].mean(), down[62] - down[[48, 54]].mean()
        opening = down[[40, 41, 46, 47]].mean() - down[[37, 38, 43, 44]].mean()
        eyes_px = abs(points[42:48].mean() - points[36:42].mean())
        return np.array([gap, lift, opening, eyes_px, *points[2:15].view(float)])


class DlibMatcher:
    """Its descriptors are compared by Euclidean distance."""

    def __init__(self) -> None:
        self._chips = _Chips("face_recognition_models")
        weights = self._chips.models / "dlib_face_recognition_resnet_model_v1.dat"
        self._network = self._chips.dlib.face_recognition_model_v1(str(weights))

    def __call__(self, view: View) -> np.ndarray:
        chip = self._chips(view, 150, 0.25)
        return np.array(self._network.compute_face_descriptor(chip), np.float32)


class DlibAttribute:
    """Class probabilities: `gender` gives female and male, `age` each year from 0 to 80.

    The graphs are run directly because the package's own calls round to whole percents.
    """

    def __init__(self, task: str, threads: int | None = None) -> None:
        self._chips = _Chips("age_and_gender")
        self._graph = Graph(self._chips.models / f"{task}-v1.onnx", threads)

    def __call__(self, view: View) -> np.ndarray:
        chip = (self._chips(view, self._graph.shape[2], 0.2) - _MEANS_RGB) / 256
        return self._graph.run(chip.transpose(2, 0, 1), self._graph.outputs[:1])[0]
