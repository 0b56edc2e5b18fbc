"""The visits of one stream. Each track gets a final one, even if its call breaks."""

from collections import deque
from dataclasses import replace

from sfumato.clients.results import Result, Visit


class Visits:
    """`ready` holds those that the caller has not taken yet."""

    def __init__(self) -> None:
        self.ready: deque[Visit] = deque()
        self._open: dict[int, Visit] = {}

    def see(self, result: Result, time_s: float, connection: int) -> None:
        """Keeps our own account of each track, for when the server cannot give its."""
        for face in result.faces:
            if face.reason == "lost":
                continue
            visit = self._open.get(face.track) or Visit(
                track=face.track, connection=connection, first_seen_s=time_s, last_seen_s=time_s
            )
            if face.status == "protected" and face.quality >= visit.quality:
                visit = replace(visit, quality=face.quality, crop=face.crop or visit.crop)
            self._open[face.track] = replace(visit, last_seen_s=time_s, frames=visit.frames + 1)

    def add(self, visit: Visit) -> None:
        self.ready.append(visit)
        if visit.final:
            self._open.pop(visit.track, None)
        else:
            self._open[visit.track] = visit

    def close(self) -> None:
        """The call has ended, and its tracks with it."""
        self.ready.extend(replace(visit, final=True) for visit in self._open.values())
        self._open.clear()
