"""Decides which candidates are faces, and gives each its landmarks and quality.

The cheap locator reads every candidate, at other turns if need be. The costly judge then sees it
upright, unless it is plainly nothing or, in a stream, plainly a face, the head around one, or
large and faint.
"""

from collections.abc import Sequence

import numpy as np

from sfumato.pipeline.find.candidates import distinct
from sfumato.pipeline.find.detections import FAINT_SCORE, Detection
from sfumato.pipeline.find.triage import SURE_SCORE, SUSPECT_SCORE
from sfumato.pipeline.find.views import look
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.picture import Picture
from sfumato.pipeline.regions import Region, by_place, while_unchanged

# The evidence for a face is a weighted sum of logits. docs/training.md says how these were set.
_FIRST = 0.85
_JUDGE_FOR, _JUDGE_AGAINST = 0.47, 0.2  # The judge is apt to reject a half-hidden face.
_COMPANY = 0.45  # For the logarithm of how many clear faces of its size share its picture.
_CLEAR_EVIDENCE, _CLEAR_SCORE = 4.0, 0.75
_SUSPECT_EVIDENCE, _SURE_EVIDENCE = -0.4, 3.0
# A large face seldom leaves doubt, so a large candidate needs more to be suspected.
_LARGE_PX, _MORE_FOR_LARGE = (50, 100, 200), (0, 0.7, 1.4)
# For the share of a face that the picture's edge cuts off. It can bring a mask, but never a head.
_CUT, _LEAST_CUT = 3.0, 0.1
_SMALLEST_CUT_PX = 32  # Part of a smaller face tells little, and many smudges look like one.
_LARGE_CUT_PX, _MORE_FOR_LARGE_CUT = (100, 200, 300), (0, 0.4, 1.4)
_EVIDENCE = (-6.0, -1.8, _SUSPECT_EVIDENCE, _SURE_EVIDENCE, _CLEAR_EVIDENCE, 9.0)
_SCORES = (0.0, FAINT_SCORE, SUSPECT_SCORE, SURE_SCORE, _CLEAR_SCORE, 1.0)
_HOPELESS_LOGIT = -6.0  # Of the detector's and the locator's together.
_PLAIN_FIRST, _PLAIN_LOGIT = 0.8, 2.5  # The detector's and the locator's.
_PLAIN_BONUS = 5.0  # Added to the locator's logit, it stands in for the judge's.
_SURE_ROLL = 0.8
_SETTLED_RADIANS = 0.35
_WEAK_FIRST, _ECHO_LOGIT = -0.5, 2.0
_CLUTTER_FIRST, _CLUTTER_PX = -1.2, 120
VERDICT = while_unchanged("verdict", change=0.12, frames=8, follows=False)


def _streamed(pictures: Sequence[Picture], faces: np.ndarray) -> np.ndarray:
    return np.array([not picture.still for picture in pictures])[faces["picture"]]


def _to_edge(pictures: Sequence[Picture], faces: np.ndarray) -> np.ndarray:
    """N x 2: how far each centre is from its picture's nearer edge, across and down."""
    sizes = np.array([picture.size for picture in pictures])[faces["picture"]]
    centres = np.stack([faces["centre"].real, faces["centre"].imag], 1)
    return np.minimum(centres, sizes - centres)


def _is_plain(pictures: Sequence[Picture], candidates: np.ndarray, faces: np.ndarray) -> np.ndarray:
    # Landmarks are exact only if they were read from a view that was nearly upright.
    plain = abs(np.angle(faces["across"] * candidates["across"].conj())) < _SETTLED_RADIANS
    plain &= (faces["first"] > _PLAIN_FIRST) & (faces["upright"] > _PLAIN_LOGIT)
    return plain & _streamed(pictures, faces)


def _is_echo(faces: np.ndarray, plain: np.ndarray) -> np.ndarray:
    """The detector often takes the head and neck around a `plain` face for a faint, larger one.

    What erases that face's head covers so much.
    """
    echo = (faces["first"] < _WEAK_FIRST) & (faces["upright"] < _ECHO_LOGIT)
    if echo.any():
        weak = faces[echo, None]
        around = abs(weak["centre"] - plain["centre"]) < 0.5 * plain["height"]
        around &= weak["height"] < 2.4 * plain["height"]
        echo[echo] = (around & (weak["picture"] == plain["picture"])).any(1)
    return echo


def _is_clutter(pictures: Sequence[Picture], faces: np.ndarray) -> np.ndarray:
    """Large, faint and unlike a face, as a moving arm is. A stream meets these in most frames.

    So is the sliver of a face that is coming into view, so nothing at a picture's edge counts.
    """
    within = _to_edge(pictures, faces).min(1) > faces["height"] / 2
    clutter = (faces["first"] < _CLUTTER_FIRST) & (faces["upright"] < 0)
    return clutter & within & (faces["height"] > _CLUTTER_PX) & _streamed(pictures, faces)


def _located(kit: Kit, pictures: Sequence[Picture], candidates: np.ndarray) -> np.ndarray:
    located, logits = look(kit, "locator", pictures, candidates)
    located["upright"] = logits
    echo = _is_echo(located, located[_is_plain(pictures, candidates, located)])
    echo |= _is_clutter(pictures, located)
    located["upright"][echo] = -np.inf
    # A likely face that does not look like one may just be the wrong way up.
    doubt = np.where(abs(candidates["across"]) < _SURE_ROLL, 0.6, 0)
    again = np.flatnonzero((logits < _PLAIN_LOGIT) & (candidates["first"] + doubt > -1.4) & ~echo)
    if len(again):
        turned = candidates[again].repeat(3)
        turned["across"] *= np.tile([1j, -1, -1j], len(again))
        turned, logits = look(kit, "locator", pictures, turned)
        turned["upright"] = logits
        tried = np.column_stack([located[again], turned.reshape(-1, 3)])
        # The detector's own guess has a head start.
        best = (tried["upright"] + (0.5, 0, 0, 0)).argmax(1)
        located[again] = tried[np.arange(len(again)), best]
    return located


def _is_cut_face(
    pictures: Sequence[Picture], faces: np.ndarray, evidence: np.ndarray
) -> np.ndarray:
    """The less of a face is in the picture, the less evidence it can give."""
    across, down = _to_edge(pictures, faces).T
    # The bottom edge cuts hands and shoulders all the time, and leaves a face mostly forehead.
    weight = np.where(down < faces["centre"].imag, 0.5, 1)
    cut = np.maximum(0.5 - across / faces["width"], weight * (0.5 - down / faces["height"]))
    more = np.interp(faces["height"], _LARGE_CUT_PX, _MORE_FOR_LARGE_CUT)
    allowed = (cut > _LEAST_CUT) & (faces["height"] >= _SMALLEST_CUT_PX)
    return allowed & (evidence + _CUT * cut > _SUSPECT_EVIDENCE + more)


def _scores(pictures: Sequence[Picture], faces: np.ndarray, judged: np.ndarray) -> np.ndarray:
    """`judged` holds the judge's logits."""
    evidence = _FIRST * faces["first"] + np.where(judged > 0, _JUDGE_FOR, _JUDGE_AGAINST) * judged
    clear = evidence > _CLEAR_EVIDENCE / 2
    # Sizes count in half octaves, and a face's company is in its own and the two next to it.
    sizes = 32 * faces["picture"] + (2 * np.log2(faces["height"])).clip(1, 30).astype(int)
    counts = np.bincount(sizes, clear, sizes.max(initial=0) + 2)
    company = counts[sizes - 1] + counts[sizes] + counts[sizes + 1] - clear
    evidence += _COMPANY * np.log1p(company)
    least = SUSPECT_SCORE * _is_cut_face(pictures, faces, evidence)
    more = np.interp(faces["height"], _LARGE_PX, _MORE_FOR_LARGE)
    evidence -= (
        more * (_SURE_EVIDENCE - evidence).clip(0) / (_SURE_EVIDENCE - _SUSPECT_EVIDENCE - more)
    )
    return np.maximum(np.interp(evidence, _EVIDENCE, _SCORES), least)


def _without_parts(faces: np.ndarray) -> np.ndarray:
    """Drops the doubtful pieces of a clear face: what hides that face hides them too."""
    clear = faces["score"] >= _CLEAR_SCORE
    whole, part = np.nonzero(faces["picture"][clear, None] == faces["picture"][~clear])
    wholes, rows = (
        faces[["centre", "across", "width", "height"]][clear],
        np.flatnonzero(~clear)[part],
    )
    offsets = (faces["centre"][rows] - wholes["centre"][whole]) / wholes["across"][whole]
    widths, heights = wholes["width"][whole], wholes["height"][whole]
    reach = np.hypot(offsets.real / widths, offsets.imag / heights)
    return np.delete(faces, rows[reach + 0.3 * faces["height"][rows] / heights < 0.5])


def _detections(faces: np.ndarray) -> list[Detection]:
    """Each with the upright box around its rolled oval."""
    across = np.exp(1j * np.angle(faces["across"]))
    along = np.stack([across.real, across.imag], 1)
    sizes = np.hypot(faces["width"][:, None] * along, faces["height"][:, None] * along[:, ::-1])
    centres = np.stack([faces["centre"].real, faces["centre"].imag], 1)
    boxes = np.hstack([centres - sizes / 2, sizes])
    points = np.stack([faces["landmarks"].real, faces["landmarks"].imag], 2)
    return list(map(Detection, boxes, points, faces["score"].tolist(), faces["quality"].tolist()))


def _examined(kit: Kit, pictures: Sequence[Picture], candidates: np.ndarray) -> np.ndarray:
    """The candidates as they were placed, with the judge's logit as `score`: NaN if hopeless."""
    faces = _located(kit, pictures, candidates)
    plain = _is_plain(pictures, candidates, faces)
    doubted = ~plain & (faces["first"] + faces["upright"] > _HOPELESS_LOGIT)
    faces["score"] = np.where(plain, faces["upright"] + _PLAIN_BONUS, np.nan)
    if doubted.any():
        judged, judged["score"] = look(kit, "verifier", pictures, faces[doubted])
        faces[doubted] = judged
    return faces


def _verdicts(kit: Kit, pictures: Sequence[Picture], candidates: np.ndarray) -> np.ndarray:
    """As `_examined`. A steady camera shows the same weak candidates in every frame."""
    candidates = candidates[candidates["picture"].argsort(kind="stable")]
    regions: list[list[Region | None]] = [[] for _ in pictures]
    for number, centre, height, first in candidates[
        ["picture", "centre", "height", "first"]
    ].tolist():
        weak = first < _WEAK_FIRST
        regions[number].append(
            Region(pictures[number].image, centre, 1.2 * height) if weak else None
        )
    lookup = by_place(VERDICT, list(zip(pictures, regions, strict=True)))
    new = list(_examined(kit, pictures, candidates[lookup.missing])) if lookup.missing else []
    faces = np.array(lookup.fill(new), candidates.dtype)
    faces["picture"], faces["first"] = candidates["picture"], candidates["first"]
    return faces


def verify(kit: Kit, pictures: Sequence[Picture], candidates: np.ndarray) -> list[list[Detection]]:
    faces = _verdicts(kit, pictures, candidates)
    faces = faces[~np.isnan(faces["score"])]
    faces["score"] = _scores(pictures, faces, faces["score"])
    faces = faces[faces["score"] >= FAINT_SCORE]
    if len(set(faces["picture"].tolist())) < len(faces):
        faces = _without_parts(distinct(faces, faces["score"], 0.4))
    found: list[list[Detection]] = [[] for _ in pictures]
    for number, face in zip(faces["picture"].tolist(), _detections(faces), strict=True):
        found[number].append(face)
    return found
