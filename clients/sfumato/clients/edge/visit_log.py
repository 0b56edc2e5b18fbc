"""The visits file, with a folder of crops beside it."""

import re
from pathlib import Path

from sfumato.clients.edge.storage import free_name, write_whole
from sfumato.clients.report import JsonLines
from sfumato.clients.results import Visit
from sfumato.clients.text import file_stamp, timestamp


class VisitLog:
    """Appends to `visits.jsonl`, say, and keeps crops in `visits/`. Cameras may share both."""

    def __init__(self, path: Path, camera: str) -> None:
        self._lines, self._camera = JsonLines(path, append=True), camera
        self._folder = path.with_suffix("") if path.suffix else Path(f"{path}-crops")
        self._crops: dict[tuple[int, int], Path] = {}

    def write(self, visit: Visit, first_at: float, last_at: float) -> None:
        """The times are in seconds since 1970."""
        key = visit.connection, visit.track
        if visit.crop:
            if key not in self._crops:
                camera = re.sub(r"[^\w-]", "_", self._camera)[:64]
                stem = f"{camera}-{file_stamp(first_at)}-{visit.track}"
                self._crops[key] = free_name(self._folder, stem, ".jpg")
            write_whole(self._crops[key], visit.crop.data, durable=True)
        file = self._crops.pop(key, None) if visit.final else self._crops.get(key)
        self._lines.write(
            {
                "camera": self._camera,
                "track": visit.track,
                "first_seen": timestamp(first_at),
                "last_seen": timestamp(last_at),
                "frames": visit.frames,
                "quality": round(visit.quality, 3),
                "final": visit.final,
                "file": file and str(file),
                "gallery_id": visit.gallery_id or None,
            },
            durable=True,
        )

    def close(self) -> None:
        self._lines.close()
