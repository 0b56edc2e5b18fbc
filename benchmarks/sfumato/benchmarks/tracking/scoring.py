"""Plays a clip through the engine, and judges its pixels, tracks and visits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from sfumato.benchmarks.recall.scoring import is_altered, is_hidden
from sfumato.benchmarks.tracking.clips import Frame
from sfumato.evaluation.onnx_models import FaceModel
from sfumato.evaluation.views import find_subject
from sfumato.pipeline import Engine, Face, Job, Options, Output, Status, Stream, Visit
from sfumato.pipeline.find.triage import SURE_SCORE, SUSPECT_SCORE
from sfumato.pipeline.geometry import clip_box, overlap
from sfumato.pipeline.results import unwrap

CLEAR_PX = 40
_SAME_FACE = 0.3  # Intersection over union.


@dataclass
class Record:
    """
    Attributes:
        hidden: For each labelled face, as `altered` and `marked` are for each frame.
        altered_by_doubt: The same if the veil of a doubtful detection counts as away from a face.
        heads: For each person, whether each of their clear faces got one.
        owners: For each track, how often it was on each person.
        best: For each person, the quality of their best real view, and the picture around it.
        tracks: Those that ever had a head. Each has its own look.
    """

    hidden: list[bool] = field(default_factory=list)
    altered: list[bool] = field(default_factory=list)
    altered_by_doubt: list[bool] = field(default_factory=list)
    marked: list[bool] = field(default_factory=list)
    heads: dict[int, list[bool]] = field(default_factory=lambda: defaultdict(list))
    owners: dict[int, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    best: dict[int, tuple[float, np.ndarray]] = field(default_factory=dict)
    tracks: set[int] = field(default_factory=set)
    visits: list[Visit] = field(default_factory=list)

    @property
    def changes(self) -> int:
        """Between a head and a mask."""
        return sum(a != b for heads in self.heads.values() for a, b in pairwise(heads))

    def add_faces(self, frame: Frame, faces: Sequence[Face]) -> None:
        self.marked.append(bool(faces))
        self.tracks |= {face.track for face in faces if face.status is Status.PROTECTED}
        boxes = np.reshape([face.box for face in faces], (-1, 4))
        for person, label in frame.people.items():
            if not label.valid:
                continue
            shares = overlap(np.array([label.box]), boxes)[0]
            face = faces[shares.argmax()] if shares.max(initial=0) > _SAME_FACE else None
            if label.box[3] >= CLEAR_PX:
                self.heads[person].append(face is not None and face.status is Status.PROTECTED)
            if face is None:
                continue
            self.owners[face.track][person] += 1
            if person not in self.best or face.quality > self.best[person][0]:
                x, y, width, height = clip_box(np.array(label.box), frame.image.shape[1::-1], 2)
                self.best[person] = face.quality, frame.image[y : y + height, x : x + width].copy()

    def add_pixels(self, frame: Frame, faces: Sequence[Face], after: np.ndarray) -> None:
        labels = frame.people.values()
        self.hidden += [is_hidden(frame.image, after, label) for label in labels if label.valid]
        for verdicts, least in (self.altered, SUSPECT_SCORE), (self.altered_by_doubt, SURE_SCORE):
            boxes = [label.box for label in labels] + [f.box for f in faces if f.score >= least]
            verdicts.append(is_altered(frame.image, after, np.reshape(boxes, (-1, 4))))


def play(engine: Engine, clips: Iterable[Iterable[Frame]], output: Output) -> Record:
    """Each clip is a stream of its own."""
    record, options = Record(), Options(output=output, visits=True)
    for clip in clips:
        stream = Stream("benchmark")
        for frame in clip:
            job = Job(frame.image, options, stream, timestamp_s=frame.time_s, progressive=True)
            result = unwrap(*engine.process([job]))
            record.add_faces(frame, result.faces)
            if result.frame is not None:
                record.add_pixels(frame, result.faces, result.frame)
            record.visits += [visit for visit in result.visits if visit.final]
        record.visits += engine.finish(stream)
    return record


class LineUp:
    """A matcher with a gallery of strangers."""

    def __init__(self, engine: Engine, matcher: FaceModel, strangers: Iterable[np.ndarray]) -> None:
        self._engine, self._matcher = engine, matcher
        self._strangers = np.array([self._embed(image) for image in strangers])

    def named(self, record: Record) -> int:
        """How many people have a visit that ranks their best real view first."""
        people = set()
        for visit in record.visits:
            if visit.crop is not None and (owners := record.owners.get(visit.track)):
                probe, owner = self._embed(visit.crop), owners.most_common(1)[0][0]
                if probe @ self._embed(record.best[owner][1]) > (self._strangers @ probe).max():
                    people.add(owner)
        return len(people)

    def _embed(self, image: np.ndarray) -> np.ndarray:
        """Zero if no face is found."""
        view = find_subject(self._engine.detect, image)
        vector = self._matcher(view) if view else np.zeros(self._matcher.outputs)
        return vector / (np.linalg.norm(vector) + 1e-9)
