"""Chooses which generated person a face becomes. Four traits and an embedding cross here.

A seed gives a row of looks, spread over skin tone, gender and age. Their traits are read from
their styles, so only the chosen one is ever drawn.
"""

from collections.abc import Sequence

import numpy as np

from sfumato.pipeline.cache import Lookup, ReusePolicy
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import Likeness, Subject, real_crops
from sfumato.pipeline.track.looks import LOOK_SIZE, look_noise, look_seed, look_shares
from sfumato.runtime.backend import Buffer
from sfumato.runtime.errors import ModelError

# The chance of being male, years, and the lightness of skin and of hair. A difference counts for no
# more once it is plain to see, or the looks at the extremes would be chosen over and over.
_PLAIN = np.array([0.8, 20, 0.15, 0.2])
_SKIN = 2
# Gender counts most, since the embedding and the layout bring some of the real one back. They bring
# back little of skin tone, so a strong push away from it could be read backwards.
_UNLIKE_WEIGHTS = np.array([2.5, 0.7, 0.2, 0.6])
_SUITED_WEIGHTS = np.array([2.0, 1.0, 0.0, 0.0])
# The look is drawn from this share of the sound ones. The very opposite could be read backwards.
_UNLIKE_SHARE, _SUITED_SHARE = 0.15, 0.1

# By its seed. A track's first view decides, and later ones may differ in light and pose.
_STYLE = ReusePolicy[bytes, np.ndarray]("style of the look", lasting=True)


def styles_of(kit: Kit, subjects: Sequence[Subject]) -> Buffer:
    """The generator's styles for each subject's look."""
    # Galleries hold a key's uniform face, so it must stay the first adult look of its seed.
    chosen = [s for s in subjects if kit.setup.looks and not s.uniform]
    first = [s for s in subjects if s not in chosen]
    rows = {}
    if first:
        graph = "adult" if "adult" in kit.setup.graphs else "styles"
        styles = kit.run(graph, look=kit.column([look_noise(s.seed) for s in first]))["styles"]
        rows = dict(zip(first, kit.backend.split(styles), strict=True))
    if chosen:
        lookup = Lookup(_STYLE)
        for subject in chosen:
            lookup.add(subject.face.cache, subject.seed)
        new = [chosen[row] for row in lookup.missing]
        kept = np.array(lookup.fill(_choose(kit, new) if new else ()))
        styles = kit.backend.upload(kept[:, None].repeat(kit.setup.style_count, 1))
        rows |= zip(chosen, kit.backend.split(styles), strict=True)
    return kit.backend.stack([rows[subject] for subject in subjects])


def shaped(kit: Kit, subjects: Sequence[Subject], styles: Sequence[Buffer]) -> list[Buffer]:
    """Each one's styles, with the features that its embedding asks for if it is `shaped`."""
    own = dict(zip(subjects, styles, strict=True))
    if due := [subject for subject in subjects if subject.shaped]:
        outputs = kit.run(
            "shaper",
            embedding=kit.column([subject.embedding for subject in due]),
            styles=kit.backend.stack([own[subject] for subject in due]),
        )
        own |= zip(due, kit.backend.split(outputs["shaped"]), strict=True)
    return list(own.values())


def pick(
    likeness: Likeness,
    own: np.ndarray | None,
    traits: np.ndarray,
    flaws: np.ndarray,
    relit: bool = False,
) -> int:
    """The first sound look that will do. They come in a random order, so that is an even draw."""
    (sound,) = np.nonzero(flaws <= max(0, flaws.min()))
    if own is None:
        return int(sound[0])
    if relit:  # It takes the real skin's tone, and would look burnt or ashen if its own were far.
        tones = np.abs(traits[sound, _SKIN] - own[_SKIN])
        sound = sound[tones <= np.median(tones)]
    apart = np.minimum(np.abs(traits[sound] - own) / _PLAIN, 1)
    if likeness is Likeness.UNLIKE:
        merits, share = apart @ _UNLIKE_WEIGHTS, _UNLIKE_SHARE
    else:
        merits, share = -apart @ _SUITED_WEIGHTS, _SUITED_SHARE
    return int(sound[merits >= np.quantile(merits, 1 - share)][0])


def _choose(kit: Kit, subjects: Sequence[Subject]) -> list[np.ndarray]:
    count = kit.setup.looks
    noises = [look_noise(s.seed, count * LOOK_SIZE).reshape(count, -1) for s in subjects]
    shares = [look_shares(look_seed(s.seed, "shifts"), 3 * count).reshape(-1, 3) for s in subjects]
    outputs = kit.run("looks", look=kit.column(noises), shares=kit.column(shares))
    buffers = [outputs[name] for name in ("shifted", "traits", "flaws")]
    if seen := [s for s in subjects if s.likeness is not Likeness.ANY]:
        views = kit.backend.stack([subject.view for subject in seen])
        crops = real_crops(kit, seen, kit.framing.parser_px)
        buffers.append(kit.run("traits", face=views, crop=crops)["traits"])
    arrays = kit.backend.download_all(buffers)
    if not all(np.isfinite(array).all() for array in arrays):
        raise ModelError("the traits of a face or of its looks are not finite")
    own = dict(zip(seen, arrays[-1], strict=False))
    return [
        styles[pick(s.likeness, own.get(s), traits, flaws, s.face.picture.shows_scene)].copy()
        for s, styles, traits, flaws in zip(subjects, *arrays[:3], strict=True)
    ]
