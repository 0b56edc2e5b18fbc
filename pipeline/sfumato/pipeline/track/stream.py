"""The tracks of one camera or video."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from sfumato.pipeline.cache import Cache
from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.found import Found, Reading
from sfumato.pipeline.find.triage import SURE_SCORE, SUSPECT_SCORE
from sfumato.pipeline.picture import Picture
from sfumato.pipeline.track.association import associate
from sfumato.pipeline.track.cuts import Scene
from sfumato.pipeline.track.motion import Motion, place_of
from sfumato.pipeline.track.tracks import Track
from sfumato.pipeline.track.visits import OpenVisit

MEMORY_S = 5.0  # Within this time a returning person gets the same track, and so the same look.
_MOST_REMEMBERED = 256
_GLITCH_FRAMES = 3
_FRAME_S = 1 / 30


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

    def advance(
        self, picture: Picture, faces: Sequence[Found], timestamp_s: float | None
    ) -> list[Track | None]:
        """Takes in a frame, and gives each face's track. A faint face may get none."""
        step_s, image = self._tick(timestamp_s), None if picture.still else picture.image
        if image is not None:
            self._cut_if_new(image, faces)
        period_px = picture.period_px if picture.margin_px else 0
        tracks = [track.after(step_s) for track in self.tracks]
        pairs, own = associate(faces, tracks, period_px), list[Track | None]()
        for row, face in enumerate(faces):
            track = tracks[pairs[row]] if row in pairs else self._begin(face.detection)
            if track and period_px:
                track = replace(track, motion=track.motion.beside(face.detection.box, period_px))
            own.append(track and track.seen(face, image, step_s))
        missing = [track for index, track in enumerate(tracks) if index not in pairs.values()]
        self.tracks = (*filter(None, own), *_kept(missing, picture, faces, step_s))
        return own

    def _begin(self, face: Detection) -> Track | None:
        if face.score < SUSPECT_SCORE:
            return None
        self._count += 1
        return Track(self._count, face, Motion(place_of(face.box)))

    def _cut_if_new(self, image: np.ndarray, faces: Sequence[Found]) -> None:
        """Ends every track, if this frame shows another scene than the last.

        A frame without faces may be a flash or a glitch that hides them from the detector alone.
        It counts as a cut only once it has lasted, and until then the masks stay.
        """
        clear = [face.detection.box for face in faces if isinstance(face.reading, Reading)]
        scene = Scene.of(image, clear, self._scene)
        if scene.cut and not clear and any(t.missed < _GLITCH_FRAMES for t in self.tracks):
            return
        self._scene = scene
        if scene.cut:
            self.tracks, self.cache = (), Cache()

    def _tick(self, timestamp_s: float | None) -> float:
        """The step of a clock that only runs forwards, whatever the camera's does."""
        last_s, self._timestamp_s = self._timestamp_s, timestamp_s
        step_s = 0.0 if timestamp_s is None or last_s is None else timestamp_s - last_s
        step_s = min(step_s, MEMORY_S) if step_s > 1e-4 else _FRAME_S
        self.clock_s += step_s
        return step_s


def _kept(
    missing: Sequence[Track], picture: Picture, faces: Sequence[Found], step_s: float
) -> list[Track]:
    """Those of the missing tracks that are still followed, or that may come back."""
    sure = [face.detection for face in faces if missing and face.detection.score >= SURE_SCORE]
    fronts = [box for face in sure for box in picture.places_of(face.box)]
    tracks = [track.unseen(picture.image, fronts, step_s) for track in missing]
    tracks = [t for t in tracks if t.missed_s < MEMORY_S or (t.held and t.missed == 1)]
    known = [t for t in tracks if not t.held and (t.is_person or t.identity.embeddings.size)]
    return [track for track in tracks if track.held] + known[:_MOST_REMEMBERED]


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
