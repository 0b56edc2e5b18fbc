"""The stages that hide gender. The labels that they estimate never leave the pipeline."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from sfumato.pipeline.geometry import FFHQ_XY, matcher_transform
from sfumato.pipeline.hider import cut, matcher_crops
from sfumato.pipeline.looks import member_of
from sfumato.pipeline.work import FaceWork
from sfumato.runtime.alignment import CROP_SIZE, MATCHER_SIZE
from sfumato.runtime.backend import Backend, Buffer

_LEAST_CHANGE = 1e-4  # Below this, the output is the input.
_DRAWN_STRENGTH = 0.6  # Little gender is left in a drawn face, and a full push costs matching.


def _column(backend: Backend, values: Sequence[np.ndarray | None]) -> Buffer:
    return backend.upload(np.array(values, np.float32))


def estimate(backend: Backend, faces: Sequence[FaceWork]) -> None:
    outputs = backend.run("labels", {"face": matcher_crops(backend, faces)})
    for face, labels in zip(faces, backend.download(outputs["labels"]), strict=True):
        if np.isfinite(labels).all():
            face.labels = labels


def estimate_drawn(backend: Backend, faces: Sequence[FaceWork]) -> None:
    """The labels of the faces that the hider drew, which are not those of the real ones."""
    for face in faces:
        assert face.appearance
        first = face.appearance.first
        if first.labels is None:
            picture, size = backend.quantise(face.drawn), (MATCHER_SIZE, MATCHER_SIZE)
            view = backend.warp([picture], [matcher_transform(FFHQ_XY)], size)
            (labels,) = backend.download(backend.run("labels", {"face": view})["labels"])
            first.labels = labels if np.isfinite(labels).all() else None
        face.labels = first.labels


def neutralise(backend: Backend, faces: Sequence[FaceWork]) -> None:
    """Take gender out of the identities that the hider is about to draw."""
    inputs = {
        "embedding": _column(backend, [face.embedding for face in faces]),
        "labels": _column(backend, [face.labels for face in faces]),
    }
    neutral = backend.download(backend.run("neutral", inputs)["neutral"])
    for face, embedding in zip(faces, neutral, strict=True):
        face.identity = embedding


def _strength(face: FaceWork) -> np.ndarray:
    share = 1 if face.drawn is None else _DRAWN_STRENGTH
    return np.full((1, 1, 1), share * face.job.options.strength)


def _crops(backend: Backend, faces: Sequence[FaceWork]) -> Buffer:
    real = [face for face in faces if face.drawn is None]
    cuts = iter(backend.split(cut(backend, real, CROP_SIZE)) if real else [])
    return backend.stack([next(cuts) if face.drawn is None else face.drawn for face in faces])


def perturb(members: int, backend: Backend, faces: Sequence[FaceWork]) -> None:
    """Run each face through its SAN member, or through all of them if the caller asked."""
    chosen, wanted = {}, defaultdict(list)
    for face in faces:
        options = face.job.options
        chosen[face] = member_of(face.seed, members) if options.member is None else options.member
        for member in range(members) if options.all_members else [chosen[face]]:
            wanted[member].append(face)
    results: dict[FaceWork, dict[int, Buffer | None]] = defaultdict(dict)
    for member, group in sorted(wanted.items()):
        inputs = {
            "crop": _crops(backend, group),
            "labels": _column(backend, [face.labels for face in group]),
            "strength": _column(backend, [_strength(face) for face in group]),
        }
        outputs = backend.run(f"san{member}", inputs)
        rows = backend.split(outputs["protected"]), backend.download(outputs["change"])
        for face, protected, change in zip(group, *rows, strict=True):
            results[face][member] = protected if _LEAST_CHANGE < change < np.inf else None
    for face, crops in results.items():
        if all(crop is not None for crop in crops.values()):
            face.protected = crops[chosen[face]]
            face.member_crops = list(crops.values()) if face.job.options.all_members else []
