"""Finds the faces in a batch of pictures."""

from collections.abc import Sequence
from dataclasses import replace

from sfumato.pipeline.cache import Cache
from sfumato.pipeline.find.candidates import around
from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.fields import field
from sfumato.pipeline.find.found import Search
from sfumato.pipeline.find.sweeps import SWEEP, Sweep, sweep
from sfumato.pipeline.find.views import look
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.picture import Picture


def scout(kit: Kit, searches: Sequence[Search], caches: Sequence[Cache | None]) -> list[Search]:
    """Gives each search its sweep. Of streams it touches only `caches`, so any thread may."""
    rows = [row for row, search in enumerate(searches) if search.whole]
    sweeps = iter(sweep(kit, [searches[n].picture for n in rows], [caches[n] for n in rows]))
    return [replace(search, sweep=next(sweeps)) if search.whole else search for search in searches]


def find_faces(kit: Kit, searches: Sequence[Search]) -> list[Sequence[Detection]]:
    """For each picture its faces down to `FAINT_SCORE`, best first: none unless it is `whole`."""
    caches = [search.picture.regions for search in searches]
    if not any(search.sweep for search in searches):
        searches = scout(kit, searches, caches)
    for search, cache in zip(searches, caches, strict=True):
        if cache is not None:
            cache.keep(SWEEP, search.sweep or Sweep())
    return [search.sweep.faces if search.sweep else () for search in searches]


def in_second_field(kit: Kit, picture: Picture) -> Sequence[Detection]:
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
