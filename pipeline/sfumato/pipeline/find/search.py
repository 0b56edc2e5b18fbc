"""Finds the faces in a batch of pictures, in the way that the bundle allows."""

from collections.abc import Sequence
from dataclasses import replace

from sfumato.pipeline.find import upright
from sfumato.pipeline.find.candidates import around, propose
from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.verify import verify
from sfumato.pipeline.find.views import look
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.picture import Picture


def find_faces(kit: Kit, pictures: Sequence[Picture]) -> list[list[Detection]]:
    """For each picture its faces down to `FAINT_SCORE`, best first."""
    if not pictures:
        return []
    if "verifier" not in kit.setup.graphs:
        return upright.find_faces(kit, pictures)
    return verify(kit, pictures, propose(kit, pictures))


def rate(kit: Kit, given: Sequence[tuple[Picture, Detection]]) -> list[Detection]:
    """Faces that callers have pointed out, with their quality."""
    if "locator" not in kit.setup.graphs or not given:
        return [upright.with_quality(face) for _, face in given]
    pictures, faces = zip(*given, strict=True)
    qualities = look(kit, "locator", pictures, around(faces))[0]["quality"].tolist()
    return [replace(face, quality=quality) for face, quality in zip(faces, qualities, strict=True)]
