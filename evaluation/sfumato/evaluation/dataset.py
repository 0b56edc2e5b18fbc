"""The photos to evaluate: who each shows, their labels, and which are compared."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np

from sfumato.media.codec import IMAGE_SUFFIXES
from sfumato.pipeline.errors import InputError
from sfumato.training.listings import name_key, read_labels, read_pairs

_MOST_GROUPS = 20


@dataclass(frozen=True, eq=False)
class Photo:
    """`name` is the path inside the data set's folder."""

    path: Path
    name: str
    person: str
    labels: dict[str, str]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Photos, and K x 2 arrays of their indices.

    Attributes:
        mates: The same-person pairs to score.
        listed_strangers: The different-person pairs that a pair file names.
        notes: What the reader of a report should know about the files.
    """

    photos: list[Photo]
    mates: np.ndarray
    listed_strangers: np.ndarray
    notes: tuple[str, ...] = ()

    @cached_property
    def people(self) -> np.ndarray:
        """Each photo's person, as a number from 0."""
        return np.unique([photo.person for photo in self.photos], return_inverse=True)[1]

    @cached_property
    def male(self) -> np.ndarray:
        """1 for each photo labelled male, 0 for female, otherwise NaN."""
        codes = {"male": 1.0, "female": 0.0}
        return np.array([codes.get(p.labels.get("gender", ""), np.nan) for p in self.photos])

    @cached_property
    def ages(self) -> np.ndarray:
        return np.array([float(photo.labels.get("age", "nan")) for photo in self.photos])

    @cached_property
    def groups(self) -> dict[str, np.ndarray]:
        """A mask of photos for each value of each label, with ages in decades."""
        columns: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, photo in enumerate(self.photos):
            for column, value in photo.labels.items():
                if column == "age":
                    decade = int(float(value) // 10 * 10)
                    value = f"{decade} to {decade + 9}"
                columns[column][value].append(index)
        return {
            f"{column}: {value}": np.isin(np.arange(len(self.photos)), indices)
            for column, values in sorted(columns.items())
            if column != "person" and len(values) <= _MOST_GROUPS
            for value, indices in sorted(values.items())
        }

    def subset(self, indices: Sequence[int]) -> "Dataset":
        kept = sorted(indices)
        renumbered = np.full(len(self.photos), -1)
        renumbered[kept] = range(len(kept))
        mates, strangers = renumbered[self.mates], renumbered[self.listed_strangers]
        return replace(
            self,
            photos=[self.photos[index] for index in kept],
            mates=mates[(mates >= 0).all(1)],
            listed_strangers=strangers[(strangers >= 0).all(1)],
        )

    def limited(self, count: int | None) -> "Dataset":
        """The same `count` photos every time: people with a pair first, a few photos of each."""
        if count is None:
            return self
        turns = list(range(self.people.max() + 1))
        random.Random(0).shuffle(turns)
        paired, seen = set(self.mates.ravel()), Counter[int]()
        order = []
        for index, person in enumerate(self.people):
            order.append((index not in paired, seen[person] // 4, turns[person], index))
            seen[person] += 1
        return self.subset([index for *_, index in sorted(order)[:count]])


def _find_photos(folder: Path, labels: dict[str, dict[str, str]]) -> list[Photo]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    photos = []
    # The first level is listed apart because rglob does not follow a link to a person's folder.
    for path in sorted(p for entry in folder.iterdir() for p in (entry, *entry.rglob("*"))):
        inside = path.relative_to(folder)
        hidden = any(part.startswith(".") for part in inside.parts)
        if path.suffix.lower() in IMAGE_SUFFIXES and not hidden:
            own = labels.get(name_key(inside.as_posix()), {})
            person = inside.parts[0] if len(inside.parts) > 1 else own.get("person", inside.name)
            photos.append(Photo(path, inside.as_posix(), name_key(person), own))
    if not photos:
        raise InputError(f"{folder} holds no photos")
    return photos


def _listed_pairs(path: Path, photos: Sequence[Photo]) -> list[tuple[int, ...]]:
    numbered = defaultdict(list)
    for index, photo in enumerate(photos):
        if number := re.search(r"[0-9]+$", photo.path.stem):
            numbered[photo.person, int(number[0])].append(index)
    pairs = set()
    for line, pair in read_pairs(path).items():
        found = [numbered[name_key(person), number] for person, number in pair]
        for (person, wanted), indices in zip(pair, found, strict=True):
            if len(indices) != 1:
                raise InputError(
                    f"{path}, line {line}: found {len(indices)} photos numbered {wanted} of "
                    f"{person!r}; expected one, such as {person}/{person}_{wanted:04}.jpg"
                )
        if found[0] == found[1]:
            raise InputError(f"{path}, line {line} pairs a photo with itself")
        pairs.add(tuple(sorted(found[0] + found[1])))
    return sorted(pairs)


def _beside(folder: Path, *names: str) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def load_dataset(folder: Path, pairs: Path | None = None, labels: Path | None = None) -> Dataset:
    """Read a folder that holds a folder for each person.

    With a pair file, only the photos and the same-person pairs that it lists are used. `pairs`
    and `labels` default to pairs.txt (or pairs.csv) and labels.csv in the folder.
    """
    pairs = pairs or _beside(folder, "pairs.txt", "pairs.csv")
    labels = labels or _beside(folder, "labels.csv")
    table = read_labels(labels) if labels else {}
    photos = _find_photos(folder, table)
    notes = []
    if strays := sorted(table.keys() - {name_key(photo.name) for photo in photos}):
        problem = f"{len(strays)} of {len(table)} label rows name no photo, such as {strays[0]!r}"
        if len(strays) == len(table):
            raise InputError(f"{labels}: {problem}; write paths like {photos[0].name!r}")
        notes.append(f"{problem}.")
    genders = {row["gender"] for row in table.values() if "gender" in row}
    if others := sorted(genders - {"female", "male"}):
        notes.append(f"Photos with gender {others} are left out of the gender figures.")

    if pairs:
        listed = _listed_pairs(pairs, photos)
    else:
        albums = defaultdict(list)
        for index, photo in enumerate(photos):
            albums[photo.person].append(index)
        listed = [pair for album in albums.values() for pair in combinations(album, 2)]
    indices = np.array(listed, np.intp).reshape(-1, 2)
    same = np.array([photos[a].person == photos[b].person for a, b in indices], bool)
    dataset = Dataset(photos, indices[same], indices[~same], tuple(notes))
    return dataset.subset(np.unique(indices).tolist()) if pairs else dataset
