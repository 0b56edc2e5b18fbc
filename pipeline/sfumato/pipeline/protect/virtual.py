"""Gives each face a virtual face: its look, in its pose. A layout and a pose cross here."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np

from sfumato.pipeline.cache import Lookup, ReusePolicy
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import Masked, PosedFace, Subject, VirtualFace, real_crops
from sfumato.pipeline.protect.looks import shaped, styles_of
from sfumato.pipeline.results import Reason
from sfumato.pipeline.track.looks import LOOK_SIZE
from sfumato.runtime.backend import Buffer

MOST_YAW_DEGREES, _YAW_TO_RETURN_DEGREES = 60, 52
_REDRAW_SHARE = 11 / 256  # How far the nose may move within the crop: about 20 degrees.
_LANDMARK_ERROR_PX = 3.0  # In the frame. On a small face it would pass for a turn.
# Up to so many times that turn, the old virtual face serves for a few frames more, while the
# new one is drawn aside. Frames are counted, and not time, so that a rerun repeats.
_MOST_WAITING_STEPS, LAG_FRAMES = 1.5, 2
_KEYS_KEPT = 16

Coming = Callable[[], VirtualFace]


class _Pose(NamedTuple):
    """A look, and the nose's place as a share of the crop: a cheap measure of yaw and pitch."""

    seed: bytes
    nose: complex
    error: float

    @classmethod
    def of(cls, kit: Kit, subject: Subject) -> "_Pose":
        factor, _, shift = map(complex, *subject.to_crop.tolist())
        nose = factor * complex(*subject.face.detection.landmarks_xy[2].tolist()) + shift
        side = kit.framing.crop_px
        return cls(subject.seed, nose / side, _LANDMARK_ERROR_PX * abs(factor) / side)

    def steps_to(self, new: "_Pose") -> float:
        step = math.hypot(_REDRAW_SHARE, new.error)
        return abs(new.nose - self.nose) / step if new.seed == self.seed else math.inf

    def serves(self, new: "_Pose") -> bool:
        return self.steps_to(new) <= 1


class _Shown(NamedTuple):
    """A track's virtual face or why it has none, and the one that takes over after some frames."""

    newest: _Pose
    virtual: VirtualFace | Reason
    coming: Coming | None = None
    frames_left: int = 0

    def next_frame(self) -> "_Shown":
        if self.frames_left:
            return self._replace(frames_left=self.frames_left - 1)
        return self.succeeded()

    def succeeded(self) -> "_Shown":
        if self.coming is None or isinstance(self.virtual, Reason):
            return self
        return _Shown(self.newest, self.coming())


# A track keeps the first for its look's seed. With later ones, hair and glasses would come and go.
_LAYOUT = ReusePolicy[bytes, Buffer]("layout")
_NEWEST = ReusePolicy[_Pose, Coming | Reason]("newest virtual face", _Pose.serves)
_SHOWN = ReusePolicy[None, _Shown]("shown virtual face")

# Chooses a new track's layout, given the real face's and the look's styles.
ChooseLayout = Callable[[Kit, Buffer, Buffer], Buffer]


def real_layout(kit: Kit, layout: Buffer, styles: Buffer) -> Buffer:
    return layout


def own_layout(kit: Kit, layout: Buffer, styles: Buffer) -> Buffer:
    """The layout that a look has by itself. The real one's hair would tell the gender."""
    face = kit.backend.quantise(kit.run("generator", styles=styles)["virtual"])
    side = kit.framing.parser_px
    return kit.run("parser", crop=kit.cut([face], [kit.framing.from_crop(side)], side))["layout"]


def _uniform_face(kit: Kit, subject: Subject) -> VirtualFace:
    """A key's one face. Nothing of any person is in it, so it serves every request."""
    kept = kit.setup.uniform_faces
    if (face := kept.pop(subject.seed, None)) is None:
        # The generator's plainest face has no glasses, hat or beard.
        plainest = kit.run("styles", look=kit.column([np.zeros(LOOK_SIZE)]))["styles"]
        layout, frontal = own_layout(kit, None, plainest), kit.column([np.zeros(2)])
        mixed = kit.run("mapper", layout=layout, pose=frontal, styles=styles_of(kit, [subject]))
        (face,) = _generate([mixed["mixed"]], kit)
        arrays = kit.backend.download_all(list(face.inputs.values()))
        if not all(np.isfinite(array).all() for array in arrays):
            return face  # It will be masked, and the fault must not last.
    kept[subject.seed] = face
    if len(kept) > _KEYS_KEPT:
        del kept[next(iter(kept))]
    return face


def pose(choose: ChooseLayout, kit: Kit, subjects: Sequence[Subject]) -> list[PosedFace | Masked]:
    lookup, poses, can_wait = Lookup(_NEWEST), [], {}
    for subject in subjects:
        cache, wanted = subject.face.cache, _Pose.of(kit, subject)
        old, entry = lookup.kept(cache), lookup.add(cache, wanted)
        poses.append(entry.source)
        if entry.uses == 1:
            can_wait[subject] = (
                old is not None and old.source.steps_to(wanted) < _MOST_WAITING_STEPS
            )
    newest = lookup.fill(_draw(choose, kit, can_wait) if can_wait else ())
    faces: list[PosedFace | Masked] = []
    for subject, wanted, new in zip(subjects, poses, newest, strict=True):
        shown = subject.face.cache.last(_SHOWN)
        if shown is None or shown.newest != wanted:
            shown = _changed(shown if can_wait.get(subject) else None, wanted, new)
        if shown.coming:
            kit.pause()
        shown = subject.face.cache.keep(_SHOWN, shown.next_frame())
        faces.append(
            Masked(subject.face, shown.virtual)
            if isinstance(shown.virtual, Reason)
            else PosedFace(subject, shown.virtual)
        )
    kit.lap("virtual")
    return faces


def _changed(old: _Shown | None, pose: _Pose, new: Coming | Reason | None) -> _Shown:
    """`old` may serve until `new` is due."""
    if not callable(new):
        return _Shown(pose, new or Reason.MODEL_FAULT)
    if old is None or isinstance(old.virtual, Reason):
        return _Shown(pose, new())
    return old.succeeded()._replace(newest=pose, coming=new, frames_left=LAG_FRAMES)


def _draw(choose: ChooseLayout, kit: Kit, due: Mapping[Subject, bool]) -> list[Coming | Reason]:
    subjects = list(due)
    backend = kit.backend
    parsed = kit.run("parser", crop=real_crops(kit, subjects, kit.framing.parser_px))
    poses = backend.download(parsed["pose"])
    reasons = [_objection(*pair) for pair in zip(subjects, poses, strict=True)]
    sound = [row for row, reason in enumerate(reasons) if reason is None]
    drawn: dict[int, Coming] = {
        row: partial(copy, _uniform_face(kit, subjects[row]))
        for row in sound
        if subjects[row].uniform
    }
    if fit := [row for row in sound if row not in drawn]:
        going = [subjects[row] for row in fit]
        styles, layouts = styles_of(kit, going), []
        real = backend.split(parsed["layout"])
        for row, style in zip(fit, backend.split(styles), strict=True):
            own = partial(choose, kit, real[row], style)
            layouts.append(subjects[row].face.cache.value(_LAYOUT, subjects[row].seed, own))
        angles = kit.column([poses[row] for row in fit])
        mixed = kit.run("mapper", layout=backend.stack(layouts), pose=angles, styles=styles)
        final = shaped(kit, going, backend.split(mixed["mixed"]))
        drawn |= zip(fit, _begin(kit, final, [due[subject] for subject in going]), strict=True)
    return [reason or drawn[row] for row, reason in enumerate(reasons)]


def _begin(kit: Kit, styles: Sequence[Buffer], can_wait: Sequence[bool]) -> list[Coming]:
    """Draws the faces that cannot wait, and then starts the others aside."""
    now = [row for row, wait in zip(styles, can_wait, strict=True) if not wait]
    later = [row for row, wait in zip(styles, can_wait, strict=True) if wait]
    drawn = iter(_generate(now, kit) if now else ())
    coming = iter(kit.aside(partial(_generate, later), len(later)) if later else ())
    return [next(coming) if wait else partial(copy, next(drawn)) for wait in can_wait]


def _generate(styles: Sequence[Buffer], kit: Kit) -> list[VirtualFace]:
    crops = kit.run("generator", styles=kit.backend.stack(styles))["virtual"]
    return list(map(VirtualFace, kit.rows({"crop": crops} | kit.run("attributes", crop=crops))))


def _objection(subject: Subject, angles: np.ndarray) -> Reason | None:
    shown = subject.face.cache.last(_SHOWN)
    turned = shown is not None and shown.virtual is Reason.TOO_TURNED
    if abs(angles[0]) > (_YAW_TO_RETURN_DEGREES if turned else MOST_YAW_DEGREES):
        return Reason.TOO_TURNED
    return None if np.isfinite(angles).all() else Reason.MODEL_FAULT
