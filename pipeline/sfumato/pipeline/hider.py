"""The identity hider's stages. Only an embedding, a layout and a pose leave the real face."""

from collections.abc import Mapping, Sequence

import numpy as np

from sfumato.pipeline.find.triage import MOST_YAW_DEGREES
from sfumato.pipeline.geometry import matcher_transform, reframe
from sfumato.pipeline.looks import look_noise
from sfumato.pipeline.options import Mode
from sfumato.pipeline.results import Reason
from sfumato.pipeline.work import FaceWork
from sfumato.runtime.alignment import CROP_SIZE, MATCHER_SIZE, PARSER_SIZE
from sfumato.runtime.backend import Backend, Buffer

_LEAST_CHANGE = 1e-4  # Below this, the output is the bare virtual face and matches nobody.


def cut(backend: Backend, faces: Sequence[FaceWork], size: int, view: float = 1.0) -> Buffer:
    """Aligned crops of the real faces."""
    return backend.warp(
        [face.frame for face in faces], [face.view(size, view) for face in faces], (size, size)
    )


def _rows(backend: Backend, batch: Mapping[str, Buffer]) -> list[dict[str, Buffer]]:
    columns = [backend.split(buffer) for buffer in batch.values()]
    return [dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True)]


def matcher_crops(backend: Backend, faces: Sequence[FaceWork]) -> Buffer:
    transforms = [matcher_transform(face.detection.landmarks_xy) for face in faces]
    return backend.warp([face.frame for face in faces], transforms, (MATCHER_SIZE, MATCHER_SIZE))


def embed(backend: Backend, faces: Sequence[FaceWork]) -> None:
    crops = matcher_crops(backend, faces)
    embeddings = backend.download(backend.run("encoder", {"face": crops})["embedding"])
    for face, embedding in zip(faces, embeddings, strict=True):
        if 0 < (length := np.linalg.norm(embedding)) < np.inf:
            face.embedding = embedding / length


def _own_layout(backend: Backend, styles: Buffer) -> Buffer:
    """The layout that a look has by itself. The real one's hair would tell the gender."""
    face = backend.quantise(backend.run("generator", {"styles": styles})["virtual"])
    small = backend.warp([face], [reframe(PARSER_SIZE)], (PARSER_SIZE, PARSER_SIZE))
    return backend.run("parser", {"crop": small})["layout"]


def draw(backend: Backend, faces: Sequence[FaceWork]) -> None:
    """Fill in the faces' new appearances."""
    appearances = [face.appearance for face in faces if face.appearance]
    parsed = backend.run("parser", {"crop": cut(backend, faces, PARSER_SIZE)})
    looks = backend.upload(np.stack([look_noise(appearance.seed) for appearance in appearances]))
    styles = backend.run("styles", {"look": looks})
    for face, appearance, layout, style in zip(
        faces,
        appearances,
        backend.split(parsed["layout"]),
        backend.split(styles["styles"]),
        strict=True,
    ):
        if appearance.first.layout is None:
            blind = face.job.options.mode is Mode.BOTH
            appearance.first.layout = _own_layout(backend, style) if blind else layout
    layouts = backend.stack([appearance.first.layout for appearance in appearances])
    mixed = backend.run("mapper", {"layout": layouts, "pose": parsed["pose"], **styles})["mixed"]
    virtual = {"crop": backend.run("generator", {"styles": mixed})["virtual"]}
    rows = _rows(backend, virtual | backend.run("attributes", virtual))
    poses = backend.download(parsed["pose"])
    for appearance, row, pose in zip(appearances, rows, poses, strict=True):
        if abs(pose[0]) > MOST_YAW_DEGREES:
            appearance.reason = Reason.TOO_TURNED
        elif np.isfinite(pose).all():
            appearance.inputs = row


def hide(backend: Backend, faces: Sequence[FaceWork]) -> None:
    """Write each face's identity into its virtual face."""
    rows = [_blended(backend, face) for face in faces]
    inputs = {name: backend.stack([row[name] for row in rows]) for name in rows[0]}
    inputs["embedding"] = backend.upload(np.array([face.identity for face in faces], np.float32))
    outputs = backend.run("disennet", inputs)
    results = zip(
        faces, backend.split(outputs["protected"]), backend.download(outputs["change"]), strict=True
    )
    for face, protected, change in results:
        if np.isfinite(change) and (change > _LEAST_CHANGE or face.job.options.strength < 1):
            face.protected = protected


def _blended(backend: Backend, face: FaceWork) -> dict[str, Buffer]:
    assert face.appearance and face.appearance.inputs
    virtual, strength = face.appearance.inputs, face.job.options.strength
    if strength == 1:
        return virtual
    amount = backend.upload(np.full((1, 1, 1, 1), strength, np.float32))
    return backend.run(
        "blend",
        {"real": cut(backend, [face], CROP_SIZE), "virtual": virtual["crop"], "strength": amount},
    )
