"""Gives each face a virtual face: its look, in its pose. Only a layout and a pose cross here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import Dressed, Masked, Subject, real_crops
from sfumato.pipeline.results import Reason
from sfumato.pipeline.track.looks import LOOK_SIZE, look_noise
from sfumato.runtime.backend import Buffer

MOST_YAW_DEGREES, _YAW_TO_RETURN_DEGREES = 60, 52
_REDRAW_SHARE = 7 / 256  # How far the nose may move within the crop: about 7 degrees.
# After a turn of under twice that, the old virtual face serves for so many frames more, while the
# new one is drawn aside. Frames are counted, and not time, so that a rerun repeats.
LAG_FRAMES = 4

Inputs = dict[str, Buffer]


@dataclass(frozen=True, eq=False, repr=False)
class Layout:
    """A track keeps its first. With later ones, hair and glasses would come and go."""

    seed: bytes
    parts: Buffer


@dataclass(frozen=True, eq=False, repr=False)
class Sitting:
    """A look in one pose: DisenNet's inputs for it, or why there are none.

    A track keeps it until the nose, a cheap measure of yaw and pitch, has moved within the crop.
    """

    seed: bytes
    nose: complex
    inputs: Inputs | Reason
    coming: Callable[[], Inputs] | None = None
    frames_left: int = 0
    after: Buffer = None

    def next_frame(self) -> "Sitting":
        if self.frames_left:
            return replace(self, frames_left=self.frames_left - 1)
        return self.succeeded()

    def succeeded(self) -> "Sitting":
        """With the coming virtual face in the place of this one, if there is one."""
        if self.coming is None or isinstance(self.inputs, Reason):
            return self
        return Sitting(self.seed, self.nose, self.coming(), after=self.inputs["crop"])


# Chooses a new track's layout, given the real face's and the look's styles.
ChooseLayout = Callable[[Kit, Buffer, Buffer], Buffer]


def real_layout(kit: Kit, layout: Buffer, styles: Buffer) -> Buffer:
    return layout


def own_layout(kit: Kit, layout: Buffer, styles: Buffer) -> Buffer:
    """The layout that a look has by itself. The real one's hair would tell the gender."""
    face = kit.backend.quantise(kit.run("generator", styles=styles)["virtual"])
    side = kit.framing.parser_px
    return kit.run("parser", crop=kit.cut([face], [kit.framing.from_crop(side)], side))["layout"]


def _mean_layout(kit: Kit) -> Buffer:
    """That of the generator's plainest face, which has no glasses, hat or beard."""
    styles = kit.run("styles", look=kit.column([np.zeros(LOOK_SIZE)]))["styles"]
    return own_layout(kit, None, styles)


def dress(choose: ChooseLayout, kit: Kit, subjects: Sequence[Subject]) -> list[Dressed | Masked]:
    due = _due(kit, subjects)
    drawn = dict(zip(due, _draw(choose, kit, due), strict=True)) if due else {}
    dressed: list[Dressed | Masked] = []
    for subject in subjects:
        memory = subject.face.memory
        if subject in drawn:
            old = memory.recall(Sitting) if due[subject] else None
            memory.keep(_sitting(subject, drawn[subject], old))
        if memory[Sitting].coming:
            kit.pause()
        sitting = memory.keep(memory[Sitting].next_frame())
        dressed.append(
            Masked(subject.face, sitting.inputs)
            if isinstance(sitting.inputs, Reason)
            else Dressed(subject, sitting.inputs, sitting.after, sitting.coming is not None)
        )
    kit.lap("virtual")
    return dressed


def _sitting(subject: Subject, new: Callable[[], Inputs] | Reason, old: Sitting | None) -> Sitting:
    """`old` may serve until `new` is due."""
    if isinstance(new, Reason):
        return Sitting(subject.seed, _nose(subject), new)
    if old is None or isinstance(old.inputs, Reason):
        return Sitting(subject.seed, _nose(subject), new())
    return replace(old.succeeded(), nose=_nose(subject), coming=new, frames_left=LAG_FRAMES)


def _nose(subject: Subject) -> complex:
    (a, _, x), (b, _, y) = subject.to_crop.tolist()
    return complex(a, b) * complex(*subject.face.detection.landmarks_xy[2].tolist()) + complex(x, y)


def _due(kit: Kit, subjects: Sequence[Subject]) -> dict[Subject, bool]:
    """Those that need a new sitting, and whether each can wait for it.

    A track's later frames in the batch can share it.
    """
    due = {}
    planned: dict[int, Sitting] = {}
    for subject in subjects:
        memory, nose = subject.face.memory, _nose(subject)
        kept = planned.get(id(memory)) or memory.recall(Sitting)
        moved = abs(nose - kept.nose) if kept and kept.seed == subject.seed else np.inf
        if (steps := moved / (_REDRAW_SHARE * kit.framing.crop_px)) > 1:
            planned[id(memory)] = Sitting(subject.seed, nose, {})
            due[subject] = steps < 2
    return due


def _draw(
    choose: ChooseLayout, kit: Kit, due: Mapping[Subject, bool]
) -> list[Callable[[], Inputs] | Reason]:
    subjects = list(due)
    backend = kit.backend
    parsed = kit.run("parser", crop=real_crops(kit, subjects, kit.framing.parser_px))
    poses = backend.download(parsed["pose"])
    reasons = [_objection(*pair) for pair in zip(subjects, poses, strict=True)]
    fit = [row for row, reason in enumerate(reasons) if reason is None]
    drawn: list[Callable[[], Inputs]] = []
    if fit:
        looks = kit.column([look_noise(subjects[row].seed) for row in fit])
        graph = "adult" if "adult" in kit.setup.graphs else "styles"
        styles, layouts = kit.run(graph, look=looks)["styles"], []
        real = backend.split(parsed["layout"])
        for row, style in zip(fit, backend.split(styles), strict=True):
            seed, memory = subjects[row].seed, subjects[row].face.memory
            kept = memory.recall(Layout)
            if kept is None or kept.seed != seed:
                parts = (
                    _mean_layout(kit) if subjects[row].uniform else choose(kit, real[row], style)
                )
                kept = memory.keep(Layout(seed, parts))
            layouts.append(kept.parts)
        pose = kit.column([poses[row] * (not subjects[row].uniform) for row in fit])
        mixed = kit.run("mapper", layout=backend.stack(layouts), pose=pose, styles=styles)
        drawn = _begin(kit, backend.split(mixed["mixed"]), [due[subjects[row]] for row in fit])
    return [reason or drawn.pop(0) for reason in reasons]


def _begin(
    kit: Kit, styles: Sequence[Buffer], can_wait: Sequence[bool]
) -> list[Callable[[], Inputs]]:
    """Draws the faces that cannot wait, and then starts the others aside."""
    now = [row for row, wait in zip(styles, can_wait, strict=True) if not wait]
    later = [row for row, wait in zip(styles, can_wait, strict=True) if wait]
    drawn = iter(_generate(now, kit) if now else ())
    coming = iter(kit.aside(partial(_generate, later), len(later)) if later else ())
    return [next(coming) if wait else next(drawn).copy for wait in can_wait]


def _generate(styles: Sequence[Buffer], kit: Kit) -> list[Inputs]:
    crops = kit.run("generator", styles=kit.backend.stack(styles))["virtual"]
    return kit.rows({"crop": crops} | kit.run("attributes", crop=crops))


def _objection(subject: Subject, pose: np.ndarray) -> Reason | None:
    kept = subject.face.memory.recall(Sitting)
    turned = kept is not None and kept.inputs is Reason.TOO_TURNED
    if abs(pose[0]) > (_YAW_TO_RETURN_DEGREES if turned else MOST_YAW_DEGREES):
        return Reason.TOO_TURNED
    return None if np.isfinite(pose).all() else Reason.MODEL_FAULT
