"""Decides which candidates are faces, and gives each its landmarks and quality.

The cheap locator reads every candidate, at other turns if need be. The costly judge then sees it
upright, unless it is plainly a face, or could not become one. Stills and streams are judged alike.
"""

from collections.abc import Sequence

import numpy as np

from sfumato.pipeline.find.candidates import LEGIBLE_PX, best_of
from sfumato.pipeline.find.detections import FAINT_SCORE, Detection
from sfumato.pipeline.find.triage import SURE_SCORE, SUSPECT_SCORE
from sfumato.pipeline.find.views import look
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.picture import Picture

# The evidence for a face is the detector's logit and these many times: the judge's logit, and the
# logarithm of how many clear faces of its size share its picture. docs/training.md says how all
# these were set.
_JUDGE, _COMPANY = 0.4, 0.5
_SUSPECT, _CLEAR, _SURE = -0.75, 2.0, 3.0
_EVIDENCE = (-6.0, _SUSPECT - 1.4, _SUSPECT, _SURE, 9.0)
_SCORES = (0.0, FAINT_SCORE, SUSPECT_SCORE, SURE_SCORE, 1.0)
# To be suspected, a candidate needs more for each doubling of its height, since a large face seldom
# leaves doubt, and less for the share of it that the picture's edge cuts off.
_LARGE, _LARGE_PX, _CUT = 0.7, (40, 320), 8.0
_PLAIN_FIRST, _PLAIN_UPRIGHT = 0.8, 2.5  # The detector's and the locator's logits.
_LIKELY_FIRST, _UNLIKELY_FIRST = -1.0, -2.2
_OBVIOUS_PX = 120  # The detector is seldom that unsure of a larger face, at any roll.
_HOPE = 3.0  # The judge's logit for a face is seldom further than this above the locator's.
_SETTLED = 0.35  # Landmarks are exact if their view was within this of upright, in radians.


def verified(kit: Kit, pictures: Sequence[Picture], candidates: np.ndarray) -> np.ndarray:
    """With their scores. A network is not run again for a candidate that has its logit."""
    faces, new = candidates.copy(), np.isnan(candidates["upright"])
    faces[new] = _located(kit, pictures, faces[new])
    spare = _is_spare(faces, _is_plain(faces)) & (faces["first"] < _LIKELY_FIRST)
    # A candidate that does not look like a face may just be the wrong way up.
    middling = (candidates["height"] > LEGIBLE_PX) & (candidates["height"] < _OBVIOUS_PX)
    least = np.where(middling, _UNLIKELY_FIRST, _LIKELY_FIRST)
    turn = new & (faces["first"] > least) & ~spare & (faces["upright"] < _PLAIN_UPRIGHT)
    faces[turn] = _best_turns(kit, pictures, candidates[turn], faces[turn])

    plain, allowance = _is_plain(faces), _allowance(pictures, faces)
    moved = abs(np.angle(faces["across"] * candidates["across"].conj())) > _SETTLED
    again = new & plain & (moved | np.array([one.still for one in pictures])[faces["picture"]])
    faces[again] = look(kit, "locator", pictures, faces[again])[0]
    hopeful = _evidence(faces, _HOPE) + allowance > _SUSPECT
    doubted = hopeful & ~plain & ~spare & np.isnan(faces["judged"])
    judged, judged["judged"] = look(kit, "verifier", pictures, faces[doubted])
    faces[doubted] = judged

    evidence = _evidence(faces, 2 * _HOPE * plain)
    # The allowance can bring a mask or take it away, but has no say in who gets a head.
    allowed = evidence + _allowance(pictures, faces)
    # The judge is apt to reject a faint or tilted face, so it cannot overrule a sure detector.
    suspect = (allowed > _SUSPECT) | (faces["first"] > _PLAIN_FIRST)
    evidence = np.where(suspect, evidence.clip(_SUSPECT), allowed)
    faces["score"] = np.interp(evidence, _EVIDENCE, _SCORES) * ~spare
    return faces


def _located(kit: Kit, pictures: Sequence[Picture], candidates: np.ndarray) -> np.ndarray:
    located, located["upright"] = look(kit, "locator", pictures, candidates)
    return located


def _best_turns(
    kit: Kit, pictures: Sequence[Picture], candidates: np.ndarray, located: np.ndarray
) -> np.ndarray:
    turned = candidates.repeat(3)
    turned["across"] *= np.tile([1j, -1, -1j], len(candidates))
    turned = _located(kit, pictures, turned)
    logits = turned["upright"].reshape(-1, 3)
    best = turned[3 * np.arange(len(candidates)) + logits.argmax(1)]
    better = best["upright"] > located["upright"] + 0.5  # The detector's guess has a head start.
    located[better] = best[better]
    return located


def _is_plain(faces: np.ndarray) -> np.ndarray:
    return (faces["first"] > _PLAIN_FIRST) & (faces["upright"] > _PLAIN_UPRIGHT)


def _is_spare(faces: np.ndarray, clear: np.ndarray) -> np.ndarray:
    """Whether each is a mere part of a `clear` face, or the head and neck around one.

    What hides that face hides this too. One of the same size must be nearly at its middle.
    """
    rows, wholes = np.nonzero(
        (faces["picture"][:, None] == faces["picture"][clear]) & ~clear[:, None]
    )
    wholes = np.flatnonzero(clear)[wholes]
    own, whole = faces["height"][rows], faces["height"][wholes]
    apart = abs(faces["centre"][rows] - faces["centre"][wholes])
    within = apart + 0.2 * np.minimum(own, whole) < 0.4 * np.maximum(own, whole)
    return np.bincount(rows, within & (own < 2.4 * whole), len(faces)) > 0


def _evidence(faces: np.ndarray, hope: float | np.ndarray) -> np.ndarray:
    """Where the judge has not spoken, the locator's logit with this much more stands in."""
    logits = np.where(np.isnan(faces["judged"]), faces["upright"] + hope, faces["judged"])
    evidence = faces["first"] + _JUDGE * logits
    clear = evidence > _CLEAR
    # Sizes count in half octaves, and a face's company is in its own and the two next to it.
    sizes = 32 * faces["picture"] + (2 * np.log2(faces["height"])).clip(1, 30).astype(int)
    counts = np.bincount(sizes, clear, sizes.max(initial=0) + 2)
    company = counts[sizes - 1] + counts[sizes] + counts[sizes + 1] - clear
    return evidence + _COMPANY * np.log1p(company)


def _allowance(pictures: Sequence[Picture], faces: np.ndarray) -> np.ndarray:
    width, height = np.array([picture.size for picture in pictures])[faces["picture"]].T
    x, y = faces["centre"].real, faces["centre"].imag
    beside = 0.5 - np.minimum(x, width - x) / faces["width"]
    above = 0.5 - y / faces["height"]
    # The bottom edge cuts hands and shoulders all the time, and leaves a face mostly forehead.
    below = (0.5 - (height - y) / faces["height"]) / 2
    cut = np.maximum(beside, np.maximum(above, below)).clip(0, 0.5) * (faces["height"] > LEGIBLE_PX)
    cut *= np.minimum(1, 2 * _OBVIOUS_PX / faces["height"])  # A part of a huge face tells enough.
    return _CUT * cut - _LARGE * np.log2(faces["height"].clip(*_LARGE_PX) / _LARGE_PX[0])


def detections(candidates: np.ndarray) -> list[Detection]:
    """The faces among one picture's, best first, each with the upright box around its oval."""
    faces = candidates[candidates["score"] >= FAINT_SCORE]
    if len(faces) > 1:
        faces = faces[best_of(faces, faces["score"], faces["picture"], 0.4)]
        faces = faces[~_is_spare(faces, faces["score"] >= SURE_SCORE)]
    across = np.exp(1j * np.angle(faces["across"]))
    along = np.stack([across.real, across.imag], 1)
    sizes = np.hypot(faces["width"][:, None] * along, faces["height"][:, None] * along[:, ::-1])
    centres = np.stack([faces["centre"].real, faces["centre"].imag], 1)
    boxes = np.hstack([centres - sizes / 2, sizes])
    points = np.stack([faces["landmarks"].real, faces["landmarks"].imag], 2)
    return list(map(Detection, boxes, points, faces["score"].tolist(), faces["quality"].tolist()))
