"""Follows a real face by the mesh, and steadies what crosses from it. All of that is in `Fit`."""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sfumato.pipeline.cache import Lookup, ReusePolicy, new_serial
from sfumato.pipeline.compose import mesh
from sfumato.pipeline.compose.placing import Placing
from sfumato.pipeline.compose.square import Square, as_complex, as_pairs
from sfumato.pipeline.compose.thumbnail import Thumbnail
from sfumato.pipeline.find.triage import FAIR_QUALITY
from sfumato.pipeline.geometry import crop_transform
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.results import Reason
from sfumato.runtime.alignment import CROP_SIZE

# As the mesh reckons them. It takes a turn of 65 degrees for about 48.
MOST_TURN_DEGREES, _TURN_TO_RETURN_DEGREES = 48, 42
# Towards that limit a crop would be squeezed flat, so it keeps more and more of its own shape.
_EASED_DEGREES, _MOST_EASING = (30, 48), 0.7
_MOST_BLIND_ROLL_DEGREES = 25  # From the last head, in a view that is too poor to believe.
_SMALL_FACE_KEPT_S = 0.09
_SAME_PIXELS, _MOVED_PIXELS = 0.12, 0.5  # Changes in a thumbnail of the features.
# Lengths are shares of the crop's side.
_MOST_DISAGREEMENT = 0.08  # With the detector, on the eyes and the mouth's corners.
_JITTER = 0.02  # A smaller step is smoothed, and a larger one is followed at once.
_FOLLOWED = np.array([0.008, 0.015, 0.02, 0.5, 0.02])  # The same, for the expression's numbers.
_LEAST_SHARE = 0.3
_RESTING_S = 2.0  # Eyes and brows are compared with their own mean over about this time.
_NARROWEST_EYE, _BLINK_BEGINS, _BLINK_ENDS = 0.23, 0.87, 0.68  # The mesh's eyes never quite shut.
_LIGHT_SETTLES_S = 0.2


class Fit(NamedTuple):
    """A real face, as a new one is given it.

    Attributes:
        serial: Stays the same for as long as only `square` changes.
        square: The crop of the mean face in this pose.
        points: The mean face in this pose, with this outline, as shares of `square`.
        expression: Ends with how far the eyes are shut, and the brows raised, from their `resting`.
        in_crop: The points as shares of the detector's crop, which carries them between readings.
    """

    serial: int
    read_s: float
    square: Square
    points: np.ndarray
    expression: np.ndarray
    light: np.ndarray
    too_turned: bool
    resting: tuple[float, float] | None
    in_crop: np.ndarray


def _features(placing: Placing) -> tuple[np.ndarray, Square]:
    """From the brows to under the lips."""
    return placing.head.face.picture.image, placing.crop.view(0.45, 0.1j)


def _serves(kept: tuple[float, Thumbnail], placing: Placing) -> bool:
    """A face is read at a change as small as a lip's. A small one's lips are hardly seen."""
    read_s, features = kept
    if placing.is_small and placing.moment.clock_s - read_s < _SMALL_FACE_KEPT_S:
        return True
    image, square = _features(placing)
    return features.change(image) < _SAME_PIXELS or features.change(image, square) < _SAME_PIXELS


READING = ReusePolicy[Placing, mesh.MeshReading](
    "mesh", _serves, 8, lambda one: (one.moment.clock_s, Thumbnail.of(*_features(one)))
)
_FIT = ReusePolicy[None, Fit]("smoothed fit")


def fits_of(
    kit: Kit, placings: Sequence[Placing], usual: Sequence[np.ndarray]
) -> list[Fit | Reason]:
    """Where the mesh has never held on a face, its `usual` points serve, as shares of its crop."""
    lookup, views, changes = Lookup(READING), [], []
    for placing in placings:
        face, crop = placing.head.face, placing.crop
        old = lookup.kept(face.cache)
        changes.append(_change(old.source[1], placing) if old else math.inf)
        if lookup.add(face.cache, placing).uses == 1:
            nose = crop.shares(complex(*face.detection.landmarks_xy[2].tolist()))
            views.append((face.picture.frame, mesh.mesh_view(crop, nose)))
    readings, new = lookup.fill(kit.each(mesh.read, views)), set(lookup.missing)
    return [
        _followed(placing, reading, row in new, changes[row], usual[row])
        if reading
        else Reason.MODEL_FAULT
        for row, (placing, reading) in enumerate(zip(placings, readings, strict=True))
    ]


def _change(features: Thumbnail, placing: Placing) -> float:
    """Of the pixels where the features were last read. They say nothing of a face elsewhere."""
    image, square = _features(placing)
    apart = abs(square.centre - features.square.centre) / abs(placing.crop.across)
    return features.change(image) if apart < _MOST_DISAGREEMENT else math.inf


def _followed(
    placing: Placing, reading: mesh.MeshReading, is_new: bool, change: float, usual: np.ndarray
) -> Fit | Reason:
    face = placing.head.face
    last = face.cache.last(_FIT)
    if last and face.detection.quality < FAIR_QUALITY and not face.given:
        # Of a face that the picture's edge cuts, the detector may find any roll.
        roll = cmath.phase(placing.crop.across / last.square.across)
        if abs(math.degrees(roll)) > _MOST_BLIND_ROLL_DEGREES:
            return Reason.ALIGNMENT_FAILED
    # Landmarks and the mesh can leap where the pixels all but stand still.
    most_share = min(max(change / _MOVED_PIXELS, _LEAST_SHARE), 1)
    if last and not is_new:
        fit = last if change < _SAME_PIXELS else _carried(last, placing.crop, most_share)
    else:
        fit = _updated(last, placing, reading, usual, most_share)
    face.cache.keep(_FIT, fit)
    return Reason.TOO_TURNED if fit.too_turned else fit


def _carried(last: Fit, crop: Square, most_share: float) -> Fit:
    return last._replace(square=_square(_steadied(last, crop.points(last.in_crop), most_share)))


def _updated(
    last: Fit | None,
    placing: Placing,
    reading: mesh.MeshReading,
    usual: np.ndarray,
    most_share: float,
) -> Fit:
    crop, now_s = placing.crop, placing.moment.clock_s
    step_s = now_s - last.read_s if last else 0.0
    resting = last.resting if last else None
    if _holds(reading, placing):
        turn = math.degrees(math.asin(min(math.hypot(*reading.facing[:2].tolist()), 1)))
        eased = float(np.interp(turn, _EASED_DEGREES, (0, _MOST_EASING)))
        points = reading.points + eased * (crop.points(as_complex(usual)) - reading.points)
        expression, resting = _changed(reading.expression, resting, step_s)
        most = _TURN_TO_RETURN_DEGREES if last and last.too_turned else MOST_TURN_DEGREES
        too_turned = turn > most
    elif last:
        points, expression = crop.points(last.in_crop), last.expression
        too_turned = last.too_turned
    else:
        points, expression = crop.points(as_complex(usual)), np.zeros_like(reading.expression)
        too_turned = False
    in_crop, light = crop.shares(points), reading.light
    if last:
        points = _steadied(last, points, most_share)
        change = expression - last.expression
        shares = np.minimum(np.maximum(np.abs(change) / _FOLLOWED, _LEAST_SHARE), 1)
        expression, light = last.expression + shares * change, _relit(last.light, light, step_s)
    square = _square(points)
    return Fit(
        new_serial(),
        now_s,
        square,
        square.shares(points),
        expression,
        light,
        too_turned,
        resting,
        in_crop,
    )


def _square(points: np.ndarray) -> Square:
    return Square.of(crop_transform(as_pairs(points[:5])), CROP_SIZE)


def _changed(
    expression: np.ndarray, resting: tuple[float, float] | None, step_s: float
) -> tuple[np.ndarray, tuple[float, float]]:
    *lips, eyes, brows = expression.tolist()
    usual_eyes, usual_brows = resting or (max(eyes, _NARROWEST_EYE), brows)
    blink = (_BLINK_BEGINS - eyes / max(usual_eyes, 0.1)) / (_BLINK_BEGINS - _BLINK_ENDS)
    share = min(step_s / _RESTING_S, 1) if resting else 0
    resting = usual_eyes + share * (eyes - usual_eyes), usual_brows + share * (brows - usual_brows)
    return np.array([*lips, min(max(blink, 0), 1), brows - usual_brows]), resting


def _holds(reading: mesh.MeshReading, placing: Placing) -> bool:
    """Whether the mesh lies on the face that was found. A new one must cover just that."""
    left, right, _, _, a, b, _, _, c, d, _, _ = reading.marks.tolist()
    found = as_complex(placing.head.face.detection.landmarks_xy).tolist()
    pairs = zip(((a + b) / 2, (c + d) / 2, left, right), (*found[:2], *found[3:]), strict=True)
    apart = sum(abs(ours - theirs) for ours, theirs in pairs) / 4
    return bool(reading.facing[2] > 0 and apart < _MOST_DISAGREEMENT * abs(placing.crop.across))


def _steadied(fit: Fit, new: np.ndarray, most_share: float) -> np.ndarray:
    """The head's movement and the change in its shape are smoothed apart, each by its own size."""
    last, side_px = fit.square.points(fit.points), abs(fit.square.across)
    spread = last - last.sum() / len(last)
    moved = new.sum() / len(new) + spread * (np.vdot(spread, new) / np.vdot(spread, spread))
    for step in (moved - last, new - moved):
        size = math.sqrt(np.vdot(step, step).real / len(step)) / side_px
        last = last + min(max(size / _JITTER, _LEAST_SHARE), most_share) * step
    return last


def _relit(last: np.ndarray, new: np.ndarray, step_s: float) -> np.ndarray:
    """Flicker is smoothed, and a real change of light is followed at once."""
    before, after = last[:3].tolist(), new[:3].tolist()
    change = max(abs(a - b) for a, b in zip(before, after, strict=True)) / (max(before) + 0.04)
    return last + min(max(5 * change, step_s / _LIGHT_SETTLES_S), 1) * (new - last)
