"""Users' own ONNX files as judges: matchers, gender classifiers and a YuNet detector."""

from pathlib import Path

import numpy as np

from sfumato.evaluation.views import MIN_SCORE, View
from sfumato.kernels.candidates import STRIDES
from sfumato.kernels.warp import resample
from sfumato.pipeline.errors import InputError
from sfumato.pipeline.find.detections import Detection, decode
from sfumato.pipeline.geometry import (
    chain,
    crop_transform,
    invert,
    matcher_transform,
    quarter_turn,
    reframe,
)
from sfumato.runtime.alignment import CROP_SIZE, MATCHER_SIZE
from sfumato.runtime.sessions import open_session

# The mean and the spread, in grey levels, that each word stands for.
RANGES: dict[str, tuple[float | np.ndarray, float | np.ndarray]] = {
    "-1..1": (127.5, 127.5),
    "0..1": (0, 255),
    "0..255": (0, 1),
    "imagenet": (np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])),
}
_WORDS = (*RANGES, "bgr", "portrait")
_DETECTOR_SIDE = 640


class Graph:
    """An ONNX file with one picture input, run on the CPU. Its faults are the caller's."""

    def __init__(self, path: Path, threads: int | None) -> None:
        if not path.is_file():
            raise InputError(f"there is no model file {path}")
        self.path = path
        try:
            self._session = open_session(path, threads)
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            raise self._fault("is not a usable ONNX model", error) from None
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4:
            raise InputError(f"{path} must have one input, a batch of pictures")
        self.shape, self._input = inputs[0].shape, inputs[0].name
        self._dtype = np.float16 if inputs[0].type == "tensor(float16)" else np.float32
        self.outputs = [output.name for output in self._session.get_outputs()]

    def _fault(self, what: str, error: Exception) -> InputError:
        return InputError(f"{self.path} {what}: {' '.join(str(error).split())}")

    def run(self, picture: np.ndarray, outputs: list[str]) -> list[np.ndarray]:
        rows = self.shape[0] if isinstance(self.shape[0], int) else 1
        batch = np.repeat(picture[None].astype(self._dtype), rows, 0)
        try:
            return [values[0] for values in self._session.run(outputs, {self._input: batch})]
        except Exception as error:
            raise self._fault("failed to run", error) from None


def aligned_face(view: View, width: int, height: int, portrait: bool) -> np.ndarray:
    """On the ArcFace points, or as an FFHQ `portrait`."""
    align, size = (crop_transform, CROP_SIZE) if portrait else (matcher_transform, MATCHER_SIZE)
    transform = chain(align(view.face.landmarks_xy), reframe(height, source_size=size))
    # A narrower input takes the middle columns: 8 to 103 for 112 x 96.
    transform[0, 2] -= (height - width) / 2
    return resample(view.image, transform, (width, height))


class FaceModel:
    """`FILE[,WORD...]`: a network that takes one aligned face. Its first output is read."""

    def __init__(self, spec: str, threads: int | None = None) -> None:
        file, words = spec, set()
        while "," in file and not Path(file).is_file():
            file, word = file.rsplit(",", 1)
            words.add(word.strip().lower())
        self._graph = Graph(Path(file), threads)
        if unknown := sorted(words - set(_WORDS)):
            raise InputError(f"{file}: {unknown[0]!r} is not one of {', '.join(_WORDS)}")
        if len(words & RANGES.keys()) > 1:
            raise InputError(f"{file}: give only one of {', '.join(RANGES)}")
        self.name = ",".join([Path(file).stem, *sorted(words)])
        self._words = words
        self._mean, self._spread = RANGES[min(words & RANGES.keys(), default="-1..1")]

        shape = self._graph.shape[1:]
        self._channels_last = shape[0] not in (1, 3)
        channels, *sides = (shape[2], *shape[:2]) if self._channels_last else shape
        if channels not in (1, 3):
            raise InputError(f"{file} must take 1 or 3 channels; its input is {self._graph.shape}")
        self._grey = channels == 1
        self._height, self._width = (s if isinstance(s, int) else MATCHER_SIZE for s in sides)
        self.outputs = len(self._run(np.zeros((self._height, self._width, 3), np.uint8)))

    def _run(self, face_rgb: np.ndarray) -> np.ndarray:
        values = (face_rgb.astype(np.float32) - self._mean) / self._spread
        if self._grey:
            values = values @ np.array([[0.299], [0.587], [0.114]])
        if "bgr" in self._words:
            values = values[..., ::-1]
        picture = values if self._channels_last else values.transpose(2, 0, 1)
        return np.ravel(self._graph.run(picture, self._graph.outputs[:1])[0]).astype(np.float32)

    def __call__(self, view: View) -> np.ndarray:
        return self._run(aligned_face(view, self._width, self._height, "portrait" in self._words))


class YuNet:
    """A detector in the export format of libfacedetection.train. It sees at most `side` pixels."""

    def __init__(self, path: Path, threads: int | None = None, side: int = _DETECTOR_SIDE) -> None:
        self._side = side
        self._graph = Graph(path, threads)
        self._names = [f"{head}_{s}" for s in STRIDES for head in ("cls", "obj", "bbox", "kps")]
        if missing := [name for name in self._names if name not in self._graph.outputs]:
            raise InputError(f"{path} is not a YuNet detector: it has no output {missing[0]}")

    def __call__(self, image_rgb: np.ndarray) -> list[Detection]:
        fixed = [side if isinstance(side, int) else None for side in self._graph.shape[2:]]
        room = np.array([side or self._side for side in fixed])
        factor = min(1.0, *(room / image_rgb.shape[:2]))
        transform, (columns, rows) = quarter_turn(
            (image_rgb.shape[1], image_rgb.shape[0]), 0, factor
        )
        height, width = fixed[0] or rows + -rows % 32, fixed[1] or columns + -columns % 32
        canvas = resample(image_rgb, transform, (width, height), black_border=True)
        heads = self._graph.run(canvas[..., ::-1].transpose(2, 0, 1), self._names)
        maps = []
        for level, stride in enumerate(STRIDES):
            cells = np.hstack(heads[4 * level : 4 * level + 4]).astype(np.float64)
            # The graph ends in sigmoids, and `decode` takes logits.
            chances = cells[:, :2].clip(1e-9, 1 - 1e-9)
            cells[:, :2] = np.log(chances / (1 - chances))
            maps.append(cells.T.reshape(-1, height // stride, width // stride))
        return [face.moved(invert(transform)) for face in decode(maps, MIN_SCORE)]
