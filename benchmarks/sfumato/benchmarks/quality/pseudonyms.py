"""python -m sfumato.benchmarks.quality.pseudonyms GALLERY --known DIR

Two attacks on a stolen gallery of pseudonyms. The attacker has the bundle, and no key.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from scipy.optimize import linear_sum_assignment, quadratic_assignment

from sfumato.benchmarks.recall.cases import photos
from sfumato.evaluation.views import find_subject, off_centre
from sfumato.media.codec import decode_image
from sfumato.pipeline import Engine, Job, Mode, Options
from sfumato.pipeline.results import unwrap
from sfumato.runtime.alignment import MATCHER_SIZE

_KEYS = b"the key of one gallery", b"the key of another gallery"
_PAIRS = (8, 16, 32, 64, 128, 256)
_RIDGE = 0.3


def _centred(rows: np.ndarray) -> np.ndarray:
    rows = rows - rows.mean(0)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _named(scores: np.ndarray) -> float:
    return float((scores.argmax(1) == np.arange(len(scores))).mean())


def from_known_pairs(
    known: tuple[np.ndarray, np.ndarray], public: np.ndarray, stolen: np.ndarray
) -> float:
    """The share of people whose public photo finds their pseudonym, through a fitted linear map.

    `known` holds other people's embeddings, real and under the gallery's key.
    """
    real, turned = map(_centred, known)
    mapping = np.linalg.solve(real.T @ real + _RIDGE * np.eye(real.shape[1]), real.T @ turned)
    return _named(_centred(public) @ mapping @ _centred(stolen).T)


def linked(first: np.ndarray, second: np.ndarray) -> float:
    """The share of rows that can be paired up, since a rotation keeps who resembles whom."""
    order = np.random.default_rng(0).permutation(len(second))
    first, second = _centred(first), _centred(second)[order]
    ours, theirs = first @ first.T, second @ second.T
    profiles = np.square(np.sort(ours)[:, None] - np.sort(theirs)).sum(2)
    start = np.eye(len(ours))[linear_sum_assignment(profiles)[1]]
    tries = [
        quadratic_assignment(ours, theirs, options={"maximize": True, "P0": guess, "maxiter": 200})
        for guess in ("barycenter", start, start / 5 + 0.8 / len(start))
    ]
    best = max(tries, key=lambda found: found.fun)
    return float((order[best.col_ind] == np.arange(len(order))).mean())


def _embeddings(engine: Engine, path: Path, keys: Sequence[bytes | None]) -> Iterator[np.ndarray]:
    """Of the photo's pseudonym under each key, or of the photo itself. Stops at a masked face."""
    image, backend = decode_image(path.read_bytes()), engine.backend
    for key in keys:
        shown: np.ndarray | None = image
        if key:
            result = unwrap(*engine.process([Job(image, Options(mode=Mode.PSEUDONYM, key=key))]))
            faces = sorted(result.faces, key=lambda face: off_centre(face.box, image))
            shown = faces[0].crop if faces else None
        if shown is None or not (view := find_subject(engine.detect, shown)):
            return
        transform = engine.framing.to_matcher(view.face.landmarks_xy)
        face = backend.warp([backend.upload(shown)], [transform], (MATCHER_SIZE, MATCHER_SIZE))
        (vector,) = backend.download(backend.run("encoder", {"face": face})["embedding"])
        yield vector / np.linalg.norm(vector)


def _people(folder: Path) -> list[list[Path]]:
    people = defaultdict(list)
    for path in photos(folder):
        people[path.parent].append(path)
    return list(people.values())


def main(
    gallery: Path,
    known: Annotated[Path, typer.Option(help="Others, whose pseudonyms the attacker learns.")],
    bundle: str | None = None,
    threads: int | None = None,
) -> None:
    """Both folders hold a folder of photos for each person."""
    with Engine(bundle, threads=threads) as engine:
        rows = [
            [*_embeddings(engine, own[0], _KEYS), *_embeddings(engine, own[1], [None, _KEYS[1]])]
            for own in _people(gallery)
            if len(own) > 1
        ]
        pairs = [
            [*_embeddings(engine, own[0], [None, _KEYS[0]])]
            for own in _people(known)[: _PAIRS[-1] + 8]
        ]
    stolen, same_photos, public, other_photos = np.stack([r for r in rows if len(r) == 4], 1)
    real, turned = np.stack([pair for pair in pairs if len(pair) == 2], 1)
    print(f"{len(stolen)} people; chance is {1 / len(stolen):.3f}")
    print(f"named with no known pairs: {_named(_centred(public) @ _centred(stolen).T):.2f}")
    for count in (count for count in _PAIRS if count <= len(real)):
        share = from_known_pairs((real[:count], turned[:count]), public, stolen)
        print(f"named with {count} known pairs: {share:.2f}")
    print(f"linked across keys, from the same photos: {linked(stolen, same_photos):.2f}")
    print(f"linked across keys, from other photos: {linked(stolen, other_photos):.2f}")
    print(f"linked to public photos of just these people: {linked(stolen, public):.2f}")


if __name__ == "__main__":
    typer.run(main)
