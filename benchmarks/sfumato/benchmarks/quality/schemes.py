"""The SAN paper's Table 2: its three schemes' auxiliary classifiers side by side, and by group.

python -m sfumato.benchmarks.quality.schemes --data PHOTOS --test OTHER_PHOTOS
"""

import argparse
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from sfumato.models.classifiers import Classifiers
from sfumato.pipeline.geometry import matcher_transform
from sfumato.runtime.alignment import MATCHER_SIZE
from sfumato.training.gender.classifiers import entropy_diversity
from sfumato.training.gender.groups import SCHEMES, Groups
from sfumato.training.photos import Photos
from sfumato.training.pictures import to_batch
from sfumato.training.settings import TrainingError, TrainSettings
from sfumato.training.train import train


def trained(settings: TrainSettings) -> Classifiers:
    """Each scheme's are kept in the work folder, for their photos and their number of steps."""
    name = f"{settings.scheme}-{Photos(settings).digest}-{settings.steps}"
    if not (kept := settings.checkpoint(name)).exists():
        train("classifiers", settings).rename(kept)
    return Classifiers.load(kept)


def answers(classifiers: Classifiers, test: Groups) -> np.ndarray:
    """Members x photos: whether each is right."""
    photos, members, logits = test.photos, range(len(classifiers.members)), []
    for index in test.indices.tolist():
        view = photos.warp(index, matcher_transform(photos.landmarks_xy[index]), MATCHER_SIZE)
        logits.append([classifiers(to_batch([view]), member).item() for member in members])
    return (np.transpose(logits) > 0) == test.male


def rows(correct: Mapping[str, np.ndarray], male: np.ndarray, races: np.ndarray) -> Iterator[list]:
    """A name, a number of faces, and a figure for each scheme's `answers`."""

    def errors(members: int | slice, faces: np.ndarray) -> list[str]:
        return [f"{1 - right[members, faces].mean():.1%}" for right in correct.values()]

    everyone = np.ones_like(male)
    for member in range(min(map(len, correct.values()))):
        yield [f"Error of classifier {member + 1}", len(male), *errors(member, everyone)]
    groups = {"all": everyone, "women": ~male, "men": male}
    groups |= {race.title(): races == race for race in np.unique(races) if race}
    for name, faces in groups.items():
        yield [f"Mean error: {name}", faces.sum(), *errors(slice(None), faces)]
    yield ["Diversity", len(male), *(f"{entropy_diversity(r):.3f}" for r in correct.values())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, action="append", required=True, help="repeatable")
    parser.add_argument("--test", type=Path, required=True, help="of other people")
    parser.add_argument("--work", type=Path, default=Path("build/schemes"))
    parser.add_argument("--steps", type=int, default=400, help="for each scheme")
    given = parser.parse_args()
    settings = TrainSettings(work=given.work, data=tuple(given.data), steps=given.steps)
    unseen = replace(settings, data=(given.test,))
    try:
        test = Groups(unseen, Photos(unseen))
        networks = {scheme: trained(replace(settings, scheme=scheme)) for scheme in SCHEMES[::-1]}
    except TrainingError as error:
        parser.error(str(error))
    with torch.no_grad():
        correct = {scheme: answers(networks[scheme], test) for scheme in SCHEMES}
    header = ["", "Faces", *SCHEMES]
    for row in (header, ["---"] * len(header), *rows(correct, test.male, test.races)):
        print(f"| {' | '.join(map(str, row))} |")


if __name__ == "__main__":
    main()
