"""Reports each track once, with one good crop, in place of a crop for every frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sfumato.pipeline.compose.retouched import cover_neighbours
from sfumato.pipeline.find.triage import SURE_SCORE
from sfumato.pipeline.identifiers import gallery_id
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect import run_steps
from sfumato.pipeline.protect.faces import NewHead, Outcome, PosedFace, Retouched
from sfumato.pipeline.protect.modes import MODES
from sfumato.pipeline.results import Reason, Visit
from sfumato.pipeline.track import Moment
from sfumato.pipeline.track.stream import Stream
from sfumato.pipeline.track.visits import REPORT_EVERY_S, OpenVisit


@dataclass(frozen=True, eq=False, repr=False)
class _Crop:
    """The best view's own protected crop."""

    crop: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class _Redrawable(_Crop):
    """With the virtual face that it was drawn on, which can take a better embedding."""

    posed: PosedFace


def attend(kit: Kit, moment: Moment, outcomes: Sequence[Outcome]) -> tuple[Visit, ...]:
    """Take one frame into its stream's visits, and return those that are due."""
    present = dict(moment.stream.visits)
    for outcome in outcomes:
        face, quality = outcome.face, outcome.face.detection.quality
        if face.reading is Reason.LOST:
            continue
        own = present.get(face.number) or OpenVisit(
            moment.time_s,
            moment.time_s,
            moment.clock_s,
            gallery_id(kit.setup, face.picture.options),
        )
        own = own.seen(moment.time_s, quality, face.detection.score >= SURE_SCORE)
        if isinstance(outcome, NewHead | Retouched):
            own = own.viewed(outcome.subject.embedding, outcome.subject.second, quality)
            if own.portrait is None or quality > own.quality:
                own = replace(own, quality=quality, portrait=_portrait(kit, outcome, outcomes))
        present[face.number] = own
    due = []
    for number, own in list(present.items()):
        if number not in moment.open_tracks:
            due.append((number, present.pop(number), True))
        elif moment.clock_s - own.reported_s >= REPORT_EVERY_S:
            present[number] = replace(own, reported_s=moment.clock_s)
            due.append((number, own, False))
    moment.stream.visits = present
    return tuple(_visit(kit, number, own, final) for number, own, final in due if own.sure)


def finish(kit: Kit, stream: Stream, most: int | None) -> tuple[Visit, ...]:
    due = [(number, own) for number, own in stream.visits.items() if own.sure]
    visits = [_visit(kit, number, own, True) for number, own in due[:most]]
    stream.visits = dict(due[len(visits) :])
    return tuple(visits)


def _portrait(kit: Kit, best: NewHead | Retouched, outcomes: Sequence[Outcome]) -> _Crop:
    if isinstance(best, Retouched):
        return _Crop(cover_neighbours(kit, best, best.crop, outcomes).copy())
    if best.face.picture.options.strength < 1:
        return _Crop(best.crop.copy())
    # A visit can last for hours, and must not hold on to any real pixels.
    subject = best.subject.detached(options=replace(best.face.picture.options, visits=False))
    return _Redrawable(best.crop.copy(), PosedFace(replace(subject, view=None), best.virtual))


def _visit(kit: Kit, number: int, own: OpenVisit, final: bool) -> Visit:
    crop = own.portrait.crop if isinstance(own.portrait, _Crop) else None
    if isinstance(own.portrait, _Redrawable):
        posed, face = own.portrait.posed, own.portrait.posed.subject.face
        fused = replace(posed.subject, embedding=own.likeness / np.linalg.norm(own.likeness))
        if fused.second.size:
            fused = replace(fused, second=own.second / np.linalg.norm(own.second))
        steps = MODES[face.picture.options.mode].steps[1:]
        drawn = run_steps(kit, steps, {face: replace(posed, subject=fused)})[face]
        crop = drawn.crop if isinstance(drawn, NewHead) else crop
    return Visit(
        number,
        own.first_seen_s,
        own.last_seen_s,
        own.frames,
        own.quality,
        final,
        crop,
        own.gallery_id,
    )
