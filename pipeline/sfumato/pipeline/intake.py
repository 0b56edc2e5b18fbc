"""Checks a job against the table of modes, and turns it into what the stages take."""

from collections.abc import Sequence

import numpy as np

from sfumato.pipeline.errors import InputError, UnsupportedError
from sfumato.pipeline.find.fields import field, is_combed
from sfumato.pipeline.find.found import Search
from sfumato.pipeline.find.seam import margin_for, with_margin
from sfumato.pipeline.find.triage import from_landmarks
from sfumato.pipeline.geometry import invert, move_points
from sfumato.pipeline.identifiers import gallery_id
from sfumato.pipeline.job import Job
from sfumato.pipeline.kit import Kit, Setup
from sfumato.pipeline.options import Background, Cover, Effort, Mode, Options, Output
from sfumato.pipeline.picture import Picture
from sfumato.pipeline.protect.modes import MODES

_SHORT_KEY_BYTES = 16


def check(options: Options, modes: Sequence[Mode], setup: Setup) -> None:
    """`modes` are those that the bundle has."""
    members = setup.members
    if options.mode not in modes:
        raise UnsupportedError(f"this bundle has no {options.mode} mode, only {', '.join(modes)}")
    recipe = MODES[options.mode]
    if not recipe.takes_members and (options.member is not None or options.all_members):
        able = " and ".join(mode for mode, other in MODES.items() if other.takes_members)
        raise InputError(f"SAN members can be chosen only in the {able} mode")
    if options.member is not None and options.member not in range(members):
        raise InputError(f"member must be from 0 to {members - 1}, not {options.member}")
    if not recipe.new_head and options.background is Background.REPLACE:
        raise InputError(
            f"the {options.mode} mode retouches the photo, and cannot replace its background"
        )
    if options.effort is Effort.HIGH and not recipe.takes_effort:
        able = " and ".join(mode for mode, other in MODES.items() if other.takes_effort)
        raise InputError(f"high effort is only for the {able} modes")
    if options.effort is Effort.HIGH and not setup.refines:
        raise UnsupportedError("this bundle has no high effort")
    if options.cover is Cover.FACE and not recipe.keyed:
        raise InputError(
            "cover face is only for the pseudonym mode: under the real hair, any other new face "
            "looks like its owner"
        )
    if options.cover is Cover.FACE and not options.keeps_background:
        raise InputError("cover face needs the real scene: ask for frames, or keep the background")
    if recipe.keyed and options.strength < 1:
        raise InputError("a pseudonym needs strength 1: the real face would show through less")
    if recipe.keyed:
        check_key(options.key, setup.secret, setup.allow_weak_key)
    if options.gallery_id and options.gallery_id != (own := gallery_id(setup, options)):
        raise InputError(
            f"these faces would be of gallery {own}, and match none of {options.gallery_id!r:.60}: "
            "the mode, key, tenant, secret or pseudonym space is not that gallery's"
        )


def check_key(key: bytes | str, secret: bytes, allow_weak_key: bool) -> None:
    """For a pseudonym. Whoever salts a key must check it first, since a salt makes it long."""
    if not key and not secret:
        raise InputError("the pseudonym mode needs a key, or no later run would match")
    if allow_weak_key:
        return
    permit = "for a gallery that was made so, use --allow-weak-key (allow_weak_key=True)"
    if not key:
        raise InputError(f"the pseudonym mode needs the gallery's key; {permit}")
    if len(secret) + len(key) < _SHORT_KEY_BYTES:
        raise InputError(
            f"a pseudonym key of under {_SHORT_KEY_BYTES} characters is easy to guess; {permit}"
        )


def take_in(kit: Kit, job: Job) -> Search:
    options, recipe = job.options, MODES[job.options.mode]
    shows_scene = options.output is Output.FRAME or options.keeps_background or not recipe.new_head
    draws_second = recipe.takes_effort and kit.setup.second_size > 0
    margin_px = margin_for(job.image) if job.wraps and not job.aligned else 0
    whole = with_margin(job.image, margin_px)
    combed = not job.progressive and is_combed(job.image)
    image = field(whole, 0) if combed else whole
    picture = Picture(
        image,
        kit.backend.upload(image),
        options,
        still=job.stream is None,
        aligned=job.aligned,
        shows_scene=shows_scene,
        needs_labels="labels" in recipe.graphs,
        needs_second=recipe.keyed or options.effort is Effort.HIGH or draws_second,
        regions=job.stream.regions if job.stream else None,
        margin_px=margin_px,
        combed=whole if combed else None,
    )
    landmarks_xy = job.landmarks_xy
    if job.aligned:
        from_crop = invert(picture.as_crop(kit.framing.crop_px))
        landmarks_xy = move_points(kit.framing.crop_xy, from_crop)[None]
    if landmarks_xy is None:
        return Search(picture)
    given = tuple(from_landmarks(points) for points in np.add(landmarks_xy, (margin_px, 0)))
    return Search(picture, given, whole=shows_scene)
