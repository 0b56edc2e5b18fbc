"""A visit as the agent reports it, and the visits file with a folder of crops beside it."""

import re
from dataclasses import dataclass
from pathlib import Path

from sfumato.clients.edge.storage import free_name, write_whole
from sfumato.clients.report import JsonLines, Line
from sfumato.clients.results import Visit
from sfumato.clients.text import file_stamp, timestamp


@dataclass(frozen=True)
class TimedVisit:
    """`id` is the same in each report of one visit. The times are in seconds since 1970."""

    visit: Visit
    id: str
    camera: str
    first_at: float
    last_at: float

    @property
    def fields(self) -> Line:
        """What the visits file, the webhook and the wall all say of it."""
        return {
            "camera": self.camera,
            "track": self.visit.track,
            "first_seen": timestamp(self.first_at),
            "last_seen": timestamp(self.last_at),
            "frames": self.visit.frames,
            "quality": round(self.visit.quality, 3),
            "final": self.visit.final,
            "gallery_id": self.visit.gallery_id or None,
        }


class VisitLog:
    """Appends to `visits.jsonl`, say, and keeps crops in `visits/`. Cameras may share both."""

    def __init__(self, path: Path) -> None:
        self._lines = JsonLines(path, append=True)
        self._folder = path.with_suffix("") if path.suffix else Path(f"{path}-crops")
        self._crops: dict[str, Path] = {}

    def write(self, timed: TimedVisit) -> None:
        visit = timed.visit
        if visit.crop:
            if timed.id not in self._crops:
                camera = re.sub(r"[^\w-]", "_", timed.camera)[:64]
                stem = f"{camera}-{file_stamp(timed.first_at)}-{visit.track}"
                self._crops[timed.id] = free_name(self._folder, stem, ".jpg")
            write_whole(self._crops[timed.id], visit.crop.data, durable=True)
        file = self._crops.pop(timed.id, None) if visit.final else self._crops.get(timed.id)
        self._lines.write(timed.fields | {"file": file and str(file)}, durable=True)

    def close(self) -> None:
        self._lines.close()
