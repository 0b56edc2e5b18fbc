"""Moves a pseudonym to another key. The identity between the two is never drawn."""

from dataclasses import replace

import numpy as np

from sfumato.pipeline import flow
from sfumato.pipeline.cache import Cache
from sfumato.pipeline.errors import InputError
from sfumato.pipeline.job import Job
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.options import Mode, Options
from sfumato.pipeline.protect import admit, run_steps
from sfumato.pipeline.protect.faces import Masked, NewHead, PosedFace, Subject
from sfumato.pipeline.protect.modes import MODES
from sfumato.pipeline.protect.pseudonym import turn_for, turned
from sfumato.pipeline.track import Tracked

_RECIPE = MODES[Mode.PSEUDONYM]
_UNTOUCHED_SHARE = 0.25  # The top of a crop is the virtual face's own hair and background.
_SAME_LOOK_GREYS = 5  # JPEG at quality 75 stays under half of this, and other looks far above.


def rekey(kit: Kit, job: Job, old: Options, any_look: bool) -> np.ndarray:
    """`job` holds the crop, and the new key's options."""
    job.check()
    side = kit.framing.crop_px
    if job.image.shape[:2] != (side, side):
        raise InputError(f"this is no protected crop: those are {side} x {side}")
    faces = flow.follow(kit, [job])[0].faces
    subject = admit(kit, _RECIPE, faces[0]) if faces else None
    if not isinstance(subject, Subject):
        raise InputError("no clear face was found in it")
    if not (any_look or _has_look(kit, subject.face, old)):
        raise InputError("it was not drawn under the old key, with this secret and tenant")
    back = turned(kit, [subject], [turn_for(kit, old.key).swapaxes(1, 2)])
    (embedding,), (second,) = kit.backend.download_all([back["embedding"], back["second"]])
    subject = replace(subject, embedding=embedding, second=second)
    (drawn,) = run_steps(kit, _RECIPE.steps, {subject.face: subject}).values()
    if not isinstance(drawn, NewHead):
        raise InputError(f"it was masked: {drawn.reason if isinstance(drawn, Masked) else drawn}")
    return drawn.crop


def _has_look(kit: Kit, face: Tracked, options: Options) -> bool:
    face = replace(face, picture=replace(face.picture, options=options), cache=Cache())
    (posed,) = run_steps(kit, _RECIPE.steps[:1], {face: admit(kit, _RECIPE, face)}).values()
    if not isinstance(posed, PosedFace):
        return False
    virtual = kit.backend.download(kit.backend.quantise(posed.virtual.crop))
    rows = round(_UNTOUCHED_SHARE * len(virtual))
    return bool(
        abs(virtual[:rows].astype(int) - face.picture.image[:rows]).mean() < _SAME_LOOK_GREYS
    )
