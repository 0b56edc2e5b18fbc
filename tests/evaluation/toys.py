"""A world small enough to know every answer in.

A face is a textured square on black. Green holds who it is, red the gender and blue the age.
"""

from types import SimpleNamespace

import cv2
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from sfumato.evaluation.views import find_subject
from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.geometry import FFHQ_XY
from sfumato.pipeline.options import Mode
from sfumato.pipeline.results import Face, Reason, Result, Status

SIDE, CORNER = 176, np.array([40, 56])
PEOPLE = 12


def texture(seed, side=SIDE):
    coarse = np.random.default_rng(seed).uniform(40, 215, (side // 10, side // 10))
    return cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC).clip(0, 255)


def portrait(person, shot=0):
    """Odd people are men."""
    green = 0.85 * texture(person) + 0.15 * texture((person, shot + 1))
    red = np.full_like(green, (170 if person % 2 else 90) + person % 7)
    picture = np.zeros((256, 256, 3), np.uint8)
    x, y = CORNER
    picture[y : y + SIDE, x : x + SIDE] = np.dstack([red, green, red * 0 + 100 + 2 * (person % 20)])
    return picture


def write_people(folder, people=range(PEOPLE)):
    rows = ["file,gender,age"]
    for person in people:
        (folder / f"p{person:02}").mkdir(parents=True)
        for shot in (1, 2):
            name = f"p{person:02}/p{person:02}_{shot:04}.png"
            Image.fromarray(portrait(person, shot)).save(folder / name, compress_level=1)
            rows.append(f"{name},{'FM'[person % 2]},{20 + person}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


def detect(image):
    faces = []
    lit = (image[..., 2] > 50).astype(np.uint8)
    for *box, area in cv2.connectedComponentsWithStats(lit)[2][1:]:
        box = np.array(box, float)
        if area > 200:
            faces.append(Detection(box, (FFHQ_XY - CORNER) * box[2:] / SIDE + box[:2], 0.9))
    return faces


def with_green(crop, green):
    changed = crop.copy()
    changed[..., 1] = np.where(crop[..., 2] > 50, green, 0)
    return changed


def stranger(crop):
    return with_green(crop, texture(int(crop.sum()), 256))


def flip_gender(crop):
    flipped = crop.copy()
    flipped[..., 0] = np.where(crop[..., 2] > 50, 260 - crop[..., 0].astype(int), 0).clip(0, 255)
    return flipped


class ToyEngine:
    """`change` turns an aligned crop into the protected one, or into None to mask it."""

    def __init__(self, change=np.copy, members=()):
        self.change, self.members, self.processed = change, members, 0
        self.detect = detect
        self.info = SimpleNamespace(
            bundle_name="toy",
            bundle_version="1",
            backend="cpu",
            modes=tuple(Mode) if members else (Mode.IDENTITY,),
            members=len(members),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def _crops(self, job):
        return [
            (f, find_subject(lambda _, f=f: [f], job.image).portrait)
            for f in self.detect(job.image)
        ]

    def process(self, jobs):
        self.processed += len(jobs)
        return [
            Result(faces=tuple(self._face(*found, job.options) for found in self._crops(job)))
            for job in jobs
        ]

    def _face(self, found, crop, options):
        box, changed = tuple(found.box.astype(int)), self.change(crop)
        if changed is None:
            return Face(box=box, status=Status.MASKED, reason=Reason.TOO_TURNED, track=1)
        members = tuple(member(crop) for member in self.members if options.all_members)
        return Face(box=box, status=Status.PROTECTED, track=1, crop=changed, member_crops=members)

    def virtual_faces(self, job):
        return [stranger(crop) for _, crop in self._crops(job)]

    def parse(self, crops):
        small = np.stack(crops)[:, ::4, ::4]
        yaw = small[:, 32, 32, 0] / 10
        return (small[..., 2] > 50).astype(np.uint8), np.stack([yaw, 0 * yaw], 1)


def linear_model(path, weights, shape=("n", 3, 112, 112)):
    """An ONNX file that multiplies its flattened input by `weights` (inputs x outputs)."""
    nodes = [
        helper.make_node("Flatten", ["face"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], ["out"]),
    ]
    graph = helper.make_graph(
        nodes,
        "toy",
        [helper.make_tensor_value_info("face", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, [shape[0], weights.shape[1]])],
        [numpy_helper.from_array(weights.astype(np.float32), "weights")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    onnx.save(model, path)
    return str(path)


def pixel_reader(path, pixels, factors=1.0, shape=("n", 3, 112, 112)):
    """A model whose outputs are the input's values at the given indices, times `factors`."""
    weights = np.zeros((np.prod(shape[1:]), len(pixels)))
    weights[np.ravel_multi_index(np.transpose(pixels), shape[1:]), range(len(pixels))] = factors
    return linear_model(path, weights, shape)


def matcher(path):
    grid = range(24, 96, 8)
    return pixel_reader(path, [(1, row, column) for row in grid for column in grid])


def classifier(path, sign=1.0):
    return pixel_reader(path, [(0, 64, 56)], sign)
