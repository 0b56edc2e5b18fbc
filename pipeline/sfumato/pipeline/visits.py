"""Reports each track once, with one good crop, in place of a crop for every frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sfumato.pipeline.compose.retouched import cover_neighbours
from sfumato.pipeline.identifiers import gallery_id
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.options import Options, Output
from sfumato.pipeline.protect import run_steps
from sfumato.pipeline.protect.faces import NewHead, Outcome, PosedFace, Retouched, Subject
from sfumato.pipeline.protect.modes import MODES
from sfumato.pipeline.results import Reason, Visit
from sfumato.pipeline.track import Moment
from sfumato.pipeline.track.stream import Stream
from sfumato.pipeline.track.visits import REPORT_EVERY_S, OpenVisit

# In `frame` output the caller gets no other crop, and a broken link would lose an open visit's. So
# the first one is reported at once, as is each that is better by this much.
_BETTER_QUALITY = 0.15


@dataclass(frozen=True, eq=False, repr=False)
class _Crop:
    """The best view's own protected crop."""

    crop: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class _Redrawable(_Crop):
    """With the virtual face that it was drawn on, which can take a better embedding."""

    posed: PosedFace

    def of(self, later: Subject) -> "_Redrawable":
        """With the embeddings of a later frame, which hold all of the track's views."""
        own = self.posed.subject
        second = later.second if later.second.size else own.second
        subject = replace(own, embedding=later.embedding, second=second)
        return replace(self, posed=replace(self.posed, subject=subject))


def attend(kit: Kit, moment: Moment, outcomes: Sequence[Outcome]) -> tuple[Visit, ...]:
    """Take one frame into its stream's visits, and return those that are due.

    If the options have stopped asking for visits, those that are open still run to their end.
    """
    options, now_s = moment.picture.options, moment.clock_s
    present = _allowed(moment.stream.visits, options)
    for outcome in outcomes:
        face, quality = outcome.face, outcome.face.detection.quality
        if face.reading is Reason.LOST or not (options.visits or face.number in present):
            continue
        own = present.get(face.number) or OpenVisit(moment.time_s, moment.time_s, now_s, options)
        own = own.seen(moment.time_s, quality, moment.open_tracks.get(face.number, own.sure))
        if isinstance(outcome, NewHead | Retouched):
            if own.portrait is None or quality > own.quality:
                own = replace(own, quality=quality, portrait=_portrait(kit, outcome, outcomes))
            elif isinstance(own.portrait, _Redrawable):
                own = replace(own, portrait=own.portrait.of(outcome.subject))
        present[face.number] = own
    due = []
    for number, own in list(present.items()):
        final = number not in moment.open_tracks
        whole = final or now_s - own.reported_s >= REPORT_EVERY_S
        better = own.portrait is not None and own.quality >= own.sent_quality + _BETTER_QUALITY
        if own.sure and (whole or (better and options.output is Output.FRAME)):
            due.append(_visit(kit, number, own, final, redrawn=whole))
            sent_quality = own.quality if own.portrait else own.sent_quality
            own = present[number] = replace(own, sent_quality=sent_quality)
        if final:
            del present[number]
        elif whole:
            present[number] = replace(own, reported_s=now_s)
    moment.stream.visits = present
    return tuple(due)


def finish(
    kit: Kit, stream: Stream, most: int | None, options: Options | None
) -> tuple[Visit, ...]:
    present = _allowed(stream.visits, options) if options else stream.visits
    due = [(number, own) for number, own in present.items() if own.sure]
    visits = [_visit(kit, number, own, final=True, redrawn=True) for number, own in due[:most]]
    stream.visits = dict(due[len(visits) :])
    return tuple(visits)


def _allowed(visits: Mapping[int, OpenVisit], options: Options) -> dict[int, OpenVisit]:
    """A visit holds only what these options would have made, even if its face has left."""
    terms = _terms(options)
    return {
        number: own if _terms(own.options) == terms else own.anew(options)
        for number, own in visits.items()
    }


def _terms(options: Options) -> tuple[object, ...]:
    """All that decides what a crop shows. A pseudonym shows the real layout only in a scene."""
    in_scene = options.output is Output.FRAME or options.keeps_background
    layout = MODES[options.mode].keyed and in_scene
    return options.mode, options.key, options.subject_id, options.strength, options.member, layout


def _portrait(kit: Kit, best: NewHead | Retouched, outcomes: Sequence[Outcome]) -> _Crop:
    if isinstance(best, Retouched):
        return _Crop(cover_neighbours(kit, best, best.crop, outcomes).copy())
    picture = best.face.picture
    if picture.options.strength < 1 or (picture.needs_second and not best.subject.second.size):
        return _Crop(best.crop.copy())
    # A visit can last for hours, and must not hold on to any real pixels.
    subject = best.subject.detached(options=replace(picture.options, visits=False))
    return _Redrawable(best.crop.copy(), PosedFace(replace(subject, view=None), best.virtual))


def _visit(kit: Kit, number: int, own: OpenVisit, final: bool, redrawn: bool) -> Visit:
    crop = own.portrait.crop.copy() if isinstance(own.portrait, _Crop) else None
    if redrawn and isinstance(own.portrait, _Redrawable):
        posed, face = own.portrait.posed, own.portrait.posed.subject.face
        steps = MODES[face.picture.options.mode].steps[1:]
        drawn = run_steps(kit, steps, {face: posed})[face]
        crop = drawn.crop if isinstance(drawn, NewHead) else crop
    return Visit(
        number,
        own.first_seen_s,
        own.last_seen_s,
        own.frames,
        own.quality,
        final,
        crop,
        gallery_id(kit.setup, own.options),
    )
