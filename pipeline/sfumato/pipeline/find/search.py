"""Finds the faces in a batch of pictures."""

from collections.abc import Sequence
from dataclasses import replace

from sfumato.pipeline.find.candidates import around, propose
from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.fields import field
from sfumato.pipeline.find.found import Search
from sfumato.pipeline.find.seam import once_each
from sfumato.pipeline.find.verify import verify
from sfumato.pipeline.find.views import look
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.picture import Picture


def scout(kit: Kit, searches: Sequence[Search]) -> Sequence[Search]:
    """Makes a batch's first pass ahead of time. It touches no stream, so any thread may."""
    pictures = [search.picture for search in searches if search.whole]
    if not pictures:
        return searches
    candidates = propose(kit, pictures)
    return [replace(search, candidates=candidates) for search in searches]


def find_faces(kit: Kit, searches: Sequence[Search]) -> list[list[Detection]]:
    """For each picture its faces down to `FAINT_SCORE`, best first."""
    pictures = [search.picture for search in searches]
    if not pictures:
        return []
    scouted = searches[0].candidates
    found = verify(kit, pictures, propose(kit, pictures) if scouted is None else scouted)
    return list(map(once_each, pictures, found))


def in_second_field(kit: Kit, picture: Picture) -> list[Detection]:
    """A face that moves is somewhere else there, and one that enters may be there alone."""
    assert picture.combed is not None
    image = field(picture.combed, 1)
    second = replace(picture, image=image, frame=kit.backend.upload(image), regions=None)
    return find_faces(kit, [Search(second)])[0]


def rate(kit: Kit, given: Sequence[tuple[Picture, Detection]]) -> list[Detection]:
    """Faces that callers have pointed out, with their quality."""
    if not given:
        return []
    pictures, faces = zip(*given, strict=True)
    qualities = look(kit, "locator", pictures, around(faces))[0]["quality"].tolist()
    return [replace(face, quality=quality) for face, quality in zip(faces, qualities, strict=True)]
