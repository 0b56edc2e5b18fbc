"""`Tracked` faces in; each comes out `Protected` or `Masked`."""

from collections.abc import Sequence

from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.covered import drawn_from_track, unless_covered
from sfumato.pipeline.protect.faces import Likeness, Masked, Outcome, Protected, Subject
from sfumato.pipeline.protect.modes import MODES, Recipe, Step
from sfumato.pipeline.results import Reason
from sfumato.pipeline.track import Tracked
from sfumato.pipeline.track.looks import look_seed


def protect(kit: Kit, faces: Sequence[Tracked]) -> dict[Tracked, Outcome]:
    outcomes: dict[Tracked, Outcome] = {face: Masked(face) for face in faces}
    for mode, recipe in MODES.items():
        own = [face for face in faces if face.picture.options.mode is mode]
        steps = unless_covered, *recipe.steps
        answers = run_steps(kit, steps, {face: admit(kit, recipe, face) for face in own})
        outcomes |= {f: a for f, a in answers.items() if isinstance(a, Protected | Masked)}
    return outcomes


def admit(kit: Kit, recipe: Recipe, face: Tracked) -> Subject | Masked:
    if isinstance(face.reading, Reason):
        return Masked(face, face.reading)
    reading, options = face.reading, face.picture.options
    unread = face.picture.needs_labels and not reading.labels.size  # The mode has just changed.
    if face.view is None and (unread or not drawn_from_track(options)):
        return Masked(face, Reason.POOR_VIEW)
    if face.given and face.picture.aligned:
        to_crop = face.picture.as_crop(kit.framing.crop_px)
    else:
        to_crop = kit.framing.to_crop(face.detection.landmarks_xy)
    uniform = recipe.keyed and not face.picture.shows_scene
    look = look_seed(kit.setup.secret, options.key, "uniform") if uniform else face.look
    seed = look_seed(look, recipe.salt) if recipe.salt else look
    # A subject has one look in every picture, so no picture may sway it.
    likeness = Likeness.ANY if options.subject_id else recipe.likeness
    return Subject(
        face,
        to_crop,
        reading.embedding,
        reading.labels,
        seed,
        reading.second,
        reading.view,
        uniform,
        likeness,
        # Any other look could become a likeness of its owner.
        shaped=likeness is Likeness.UNLIKE and "shaper" in kit.setup.graphs,
    )


def run_steps(
    kit: Kit, steps: Sequence[Step], faces: dict[Tracked, object]
) -> dict[Tracked, object]:
    """What has become of each face after `steps`. A masked face takes no further step."""
    for step in steps:
        going = {face: value for face, value in faces.items() if not isinstance(value, Masked)}
        answers = zip(going, kit.each(step, list(going.values())), strict=True)
        faces = faces | {face: answer or Masked(face) for face, answer in answers}
        kit.lap("hide")
    return faces
