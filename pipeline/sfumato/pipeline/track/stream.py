"""The tracks of one camera or video."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from sfumato.pipeline.cache import Cache
from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.found import Found
from sfumato.pipeline.find.triage import SUSPECT_SCORE
from sfumato.pipeline.track.cuts import Scene
from sfumato.pipeline.track.matching import match, match_crossing, occluders
from sfumato.pipeline.track.tracks import HOLD_FRAMES, Track
from sfumato.pipeline.track.visits import OpenVisit

MEMORY_S = 5.0  # Within this time a returning person gets the same track, and so the same look.
_MOST_REMEMBERED = 256
_FRAME_S = 1 / 30

Lost = list[tuple[int, np.ndarray]]


class Stream:
    """The state of one camera or video. Looks follow from `stream_id`; an empty one is random."""

    # Attributes are replaced and never changed in place, which is what `all_or_nothing` relies on.
    def __init__(self, stream_id: bytes | str = "") -> None:
        self.stream_id = stream_id or secrets.token_bytes(16)
        self.tracks: tuple[Track, ...] = ()
        self.visits: Mapping[int, OpenVisit] = {}
        self.cache = Cache()
        self.regions = Cache()
        self._count = 0
        self._scene: Scene | None = None
        self.clock_s = -_FRAME_S
        self._timestamp_s: float | None = None

    def cut_if_new(self, image: np.ndarray, has_faces: bool) -> None:
        """End every track, if this frame shows another scene than the last.

        A frame without faces may be a flash or a glitch that hides them from the detector alone.
        It counts as a cut only once it has lasted, and until then the masks stay.
        """
        scene = Scene.of(image, self._scene)
        if scene.cut and not has_faces and any(t.missed < HOLD_FRAMES for t in self.tracks):
            return
        self._scene = scene
        if scene.cut:
            self.tracks, self.cache = (), Cache()

    def cross_seam(self, faces: Sequence[Detection], period_px: int) -> None:
        """In a picture that wraps round, takes each track to the side where its face is."""
        self.tracks = tuple(track.beside(faces, period_px) for track in self.tracks)

    def advance(
        self, faces: Sequence[Found], timestamp_s: float | None
    ) -> tuple[list[Track | None], Lost]:
        """Take in one frame's faces.

        Returns each face's track (`None` for a faint one that continues no track), and the
        number and box of each lost face that must stay masked.
        """
        now_s, tracks = self._tick(timestamp_s), list(self.tracks)
        pairs, unlike = match(faces, tracks, now_s), set()
        if missing := set(range(len(tracks))).difference(pairs.values()):
            for index, front in occluders(missing, tracks, now_s).items():
                tracks[index] = replace(tracks[index], behind=front)
            unlike = match_crossing(faces, tracks, pairs, now_s)
            for index in missing.difference(pairs.values()):
                tracks[index] = tracks[index].unseen(now_s)
        for row, face in enumerate(faces):
            if row not in pairs and face.detection.score >= SUSPECT_SCORE:
                self._count += 1
                pairs[row] = len(tracks)
                tracks.append(Track(self._count, face.detection, now_s))
        for row, index in pairs.items():
            tracks[index] = tracks[index].seen(faces[row], now_s, row in unlike)
        held = [track for track in tracks if track.held(now_s)]
        remembered = [
            track
            for track in tracks
            if not track.held(now_s)
            and track.embedding is not None
            and now_s - track.seen_s < MEMORY_S
        ]
        self.tracks = (*held, *remembered[:_MOST_REMEMBERED])
        return (
            [tracks[pairs[row]] if row in pairs else None for row in range(len(faces))],
            [(track.number, track.held_box(now_s)) for track in held if track.missed],
        )

    def _tick(self, timestamp_s: float | None) -> float:
        """A clock that only runs forwards, whatever the camera's does."""
        last_s, self._timestamp_s = self._timestamp_s, timestamp_s
        step_s = 0.0 if timestamp_s is None or last_s is None else timestamp_s - last_s
        self.clock_s += min(step_s, MEMORY_S) if step_s > 1e-4 else _FRAME_S
        return self.clock_s


@contextmanager
def all_or_nothing(streams: Iterable[Stream]) -> Iterator[None]:
    """If the block raises, the streams are left as they were, so its frames can be sent again."""
    states = {stream: vars(stream).copy() for stream in streams}
    caches: list[dict[Any, Any]] = [track.cache for stream in states for track in stream.tracks]
    caches += [own for stream in states for own in (stream.cache, stream.regions)]
    contents = [cache.copy() for cache in caches]
    try:
        yield
    except BaseException:
        for stream, state in states.items():
            vars(stream).update(state)
        for cache, content in zip(caches, contents, strict=True):
            cache.clear()
            cache.update(content)
        raise
