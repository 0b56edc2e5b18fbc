"""The training photos' attribute groups, their prototypes, and the paper's three schemes."""

import zlib
from collections import Counter

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.san import group_weights
from sfumato.pipeline.errors import InputError
from sfumato.training.listings import labels_under
from sfumato.training.photos import Photos
from sfumato.training.pictures import to_batch
from sfumato.training.settings import TrainingError, TrainSettings
from sfumato.training.virtual import aligned_crops

SCHEMES = ("E1", "E2", "E3")
_OLD_YEARS = 45
_PAPERS_MINORITY = "black"
_SUBSET = 0.1
_COPIES = {"E2": 4, "E3": 40}


def _minority(races: np.ndarray) -> np.ndarray:
    """The paper's or, where no photo has that label, all but the commonest race. NaN if unknown."""
    counts = Counter(races[races != ""])
    if _PAPERS_MINORITY in counts:
        inside = races == _PAPERS_MINORITY
    else:
        inside = races != max(counts, key=counts.__getitem__, default="")
    return np.where(races == "", np.nan, inside)


class Groups:
    """The photos with a gender label.

    `labels` has a column for gender, and for age and race where those labels fill every group.
    A missing label is NaN. As in the paper each is binary.
    """

    def __init__(self, settings: TrainSettings, photos: Photos) -> None:
        try:
            labels = labels_under(settings.data)
        except InputError as error:
            raise TrainingError(str(error)) from None
        rows = [labels[path] for path in photos.paths]
        self.photos = photos
        self.indices = np.flatnonzero([row.get("gender") in ("female", "male") for row in rows])
        rows = [rows[index] for index in self.indices]
        self.male = np.array([row["gender"] == "male" for row in rows], bool)
        if self.male.all() or not self.male.any():
            raise TrainingError(
                "this network needs both genders: put a labels.csv in a --data folder, "
                "with the columns 'file' and 'gender' (F or M)"
            )
        self.people = np.unique([row["person"] for row in rows], return_inverse=True)[1]
        self.years = years = np.array([float(row.get("age", "nan")) for row in rows])
        self.races = np.array([row.get("race") or row.get("ethnicity", "") for row in rows])
        self.minority = _minority(self.races)
        self.labels = self.male[:, None].astype(np.float32)
        for column in (np.where(np.isnan(years), np.nan, years >= _OLD_YEARS), self.minority):
            wider = np.column_stack([self.labels, column]).astype(np.float32)
            if len(np.unique(wider[~np.isnan(wider).any(1)], axis=0)) == 2 ** wider.shape[1]:
                self.labels = wider
        self.digest = (
            f"{photos.digest}-{zlib.crc32(self.indices.tobytes() + self.male.tobytes()):x}"
        )

    def __len__(self) -> int:
        return len(self.indices)

    def crops(self, chosen: np.ndarray, device: str) -> Tensor:
        return to_batch(aligned_crops(self.photos, self.indices[chosen]), device)

    def known(self, chosen: np.ndarray, device: str) -> Tensor:
        """Labels with even chances in place of missing ones."""
        return torch.tensor(self.labels[chosen], device=device).nan_to_num(0.5)

    def prototypes(self, size: int) -> Tensor:
        """The mean aligned face of each group, mirrored onto itself."""
        complete = np.flatnonzero(~np.isnan(self.labels).any(1))
        weights = group_weights(torch.tensor(self.labels[complete]))
        total = torch.zeros(weights.shape[1], 3, size, size)
        for start in range(0, len(complete), 64):
            crops = F.interpolate(
                self.crops(complete[start : start + 64], "cpu"), size, mode="area"
            )
            total += torch.einsum("ng,nchw->gchw", weights[start : start + 64], crops)
        return (total + total.flip(3)) / 2 / weights.sum(0)[:, None, None, None]

    def repeats(self, scheme: str, members: int, seed: int) -> np.ndarray:
        """Members x photos: how often each photo stands in each classifier's training set."""
        if scheme not in SCHEMES:
            raise TrainingError(f"unknown scheme {scheme!r}: choose from {', '.join(SCHEMES)}")
        rng = np.random.default_rng(seed)
        repeats = np.ones((members, len(self)))
        if scheme == "E2":
            # People in a random order, cut into disjoint runs that each hold a tenth of the photos.
            order = rng.permutation(self.people.max() + 1)
            sizes = np.bincount(self.people)[order]
            run = np.empty(len(order), int)
            run[order] = (sizes.cumsum() - sizes) // max(1, round(_SUBSET * len(self)))
            repeats += _COPIES[scheme] * (run[self.people] == np.arange(members)[:, None])
        elif scheme == "E3":
            minority = np.flatnonzero(self.minority == 1)
            if not len(minority):
                raise TrainingError("scheme E3 needs a 'race' column with two values in labels.csv")
            for row in repeats:
                count = max(1, round(_SUBSET * len(minority)))
                row[rng.choice(minority, count, replace=False)] += _COPIES[scheme]
        return repeats

    def draw(
        self, rng: np.random.Generator, count: int, repeats: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """Photos of women and men in turn."""
        sides = [repeats * (self.male == male) for male in (False, True)]
        draws = [rng.choice(len(self), -(-count // 2), p=side / side.sum()) for side in sides]
        return np.stack(draws, 1).ravel()[:count]
