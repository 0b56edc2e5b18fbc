"""The visits of one stream. Each person gets a final one, even if its call breaks."""

import math
from collections import deque
from dataclasses import replace

from sfumato.clients.results import Result, Visit

# A server reports an open visit each minute. Any sooner, it only offers a crop for safe keeping.
_INTERIM_AFTER_S = 59
# A server ends a track well within this, and says nothing of one that it took for no person.
_FORGET_AFTER_S = 30
# It may take a moment's crop of less than this quality for no person either.
_PERSON_QUALITY = 0.4


class Visits:
    """`ready` holds those that the caller has not taken yet."""

    def __init__(self) -> None:
        self.ready: deque[Visit] = deque()
        self._open: dict[int, Visit] = {}
        self._told_s: dict[int, float] = {}
        self._doubtful: set[int] = set()
        self._now_s = -math.inf

    def see(self, result: Result, time_s: float, connection: int) -> None:
        """Keeps our own account of each track, for when the server cannot give its."""
        self._now_s = time_s
        for face in result.faces:
            if face.reason == "lost":
                continue
            if face.reason != "uncertain":
                self._doubtful.discard(face.track)
            elif face.track not in self._open:
                self._doubtful.add(face.track)
            visit = self._open.get(face.track) or Visit(
                track=face.track,
                connection=connection,
                first_seen_s=time_s,
                last_seen_s=time_s,
                gallery_id=result.gallery_id,
            )
            if face.status == "protected" and face.quality >= visit.quality:
                visit = replace(visit, quality=face.quality, crop=face.crop or visit.crop)
            self._open[face.track] = replace(visit, last_seen_s=time_s, frames=visit.frames + 1)
        for visit in list(self._open.values()):
            if time_s - visit.last_seen_s > _FORGET_AFTER_S and not _is_owed(visit):
                self._forget(visit.track)

    def add(self, visit: Visit) -> None:
        if visit.final:
            self.ready.append(visit)
            self._forget(visit.track)
            return
        self._doubtful.discard(visit.track)
        self._open[visit.track] = visit
        if self._now_s - self._told_s.get(visit.track, visit.first_seen_s) >= _INTERIM_AFTER_S:
            self.ready.append(visit)
            self._told_s[visit.track] = self._now_s

    def close(self, *, broken: bool = True) -> None:
        """The call has ended, and its tracks with it. If it broke, the server could not say so."""
        for track, visit in list(self._open.items()):
            if _is_owed(visit) or (broken and (visit.crop or track not in self._doubtful)):
                self.ready.append(replace(visit, final=True))
            self._forget(track)
        self._now_s = -math.inf

    def _forget(self, track: int) -> None:
        self._open.pop(track, None)
        self._told_s.pop(track, None)
        self._doubtful.discard(track)


def _is_owed(visit: Visit) -> bool:
    """Whether the server must have meant to report it."""
    return bool(visit.crop) and visit.quality >= _PERSON_QUALITY
