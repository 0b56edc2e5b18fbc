"""The visits of one stream. Each track gets a final one, even if its call breaks."""

import math
from collections import deque
from dataclasses import replace

from sfumato.clients.results import Result, Visit

# A server reports an open visit each minute. Any sooner, it only offers a crop for safe keeping.
_INTERIM_AFTER_S = 59


class Visits:
    """`ready` holds those that the caller has not taken yet."""

    def __init__(self) -> None:
        self.ready: deque[Visit] = deque()
        self._open: dict[int, Visit] = {}
        self._told_s: dict[int, float] = {}
        self._now_s = -math.inf

    def see(self, result: Result, time_s: float, connection: int) -> None:
        """Keeps our own account of each track, for when the server cannot give its."""
        self._now_s = time_s
        for face in result.faces:
            if face.reason == "lost":
                continue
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

    def add(self, visit: Visit) -> None:
        if visit.final:
            self.ready.append(visit)
            self._open.pop(visit.track, None)
            self._told_s.pop(visit.track, None)
            return
        self._open[visit.track] = visit
        if self._now_s - self._told_s.get(visit.track, visit.first_seen_s) >= _INTERIM_AFTER_S:
            self.ready.append(visit)
            self._told_s[visit.track] = self._now_s

    def close(self) -> None:
        """The call has ended, and its tracks with it."""
        self.ready.extend(replace(visit, final=True) for visit in self._open.values())
        self._open.clear()
        self._told_s.clear()
        self._now_s = -math.inf
