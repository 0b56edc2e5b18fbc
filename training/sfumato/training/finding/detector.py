"""Trains a second top for YuNet, which makes it a first pass that finds faces at any roll.

It sees mosaics of cuts from the scenes, zoomed and turned at random. It has to miss nothing,
and leaves false finds and landmarks to the verifier.
"""

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.detector import Detector
from sfumato.models.network import Network
from sfumato.training.finding.scenes import Scenes, cell_corners
from sfumato.training.finding.views import View, expose, read_scene, spoil
from sfumato.training.importers.yunet import read_yunet
from sfumato.training.loop import Trainer
from sfumato.training.pictures import to_batch
from sfumato.training.settings import TrainSettings
from sfumato.training.soap import Soap, in_proportion

_SIDE = 192
_FACE_PX = {_SIDE: (44, 180), _SIDE // 2: (12, 64)}  # By the side of the cut.
_SMALLEST_PX, _LARGEST_PX = 10, 200  # Faces beyond these are neither asked for nor forbidden.
_UPRIGHT_SHARE = 0.15  # The published top beside it finds those.
_INSET_SHARE = 0.4
_CORNERS, _STRIDES = cell_corners(_SIDE)
# The face heights that each cell must find. It may also find those a third beyond.
_LOW_PX = np.where(_STRIDES == 8, 0, 2.75 * _STRIDES)[:, None]
_HIGH_PX = np.where(_STRIDES == 32, _LARGEST_PX, 6.5 * _STRIDES)[:, None]


def targets(faces: np.ndarray) -> np.ndarray:
    """9 x cells: what the detector should give, then the weights of the score and of the rest."""
    wanted = np.zeros((9, len(_CORNERS)), np.float32)
    wanted[7] = 1
    if not len(faces):
        return wanted
    heights, strides = faces["height"], _STRIDES[:, None]
    distances = abs(faces["centre"] - _CORNERS[:, None] - strides / 4 * (1 + 1j))
    near = distances < np.maximum(0.45 * heights, 1.2 * strides)
    near &= (heights > _LOW_PX / 1.35) & ((heights < _HIGH_PX * 1.35) | (strides == 32))
    core = distances < np.maximum(0.2 * heights, 0.75 * strides)
    core &= (heights > _LOW_PX) & (heights < _HIGH_PX)
    owners = np.where(near, distances, np.inf).argmin(1)
    learnt = faces["sure"] & (heights >= _SMALLEST_PX) & (heights < _LARGEST_PX * 1.35)
    core &= (owners[:, None] == np.arange(len(faces))) & learnt
    face, on, beside = faces[owners], core.any(1), near.any(1)
    offsets = (face["centre"] - _CORNERS) / _STRIDES
    sizes = np.log([face["width"] / _STRIDES, face["height"] / _STRIDES])
    wanted[:7] = on, offsets.real, offsets.imag, *sizes, face["across"].real, face["across"].imag
    share = 2 / np.maximum(core.sum(0), 1)[owners]  # Every face counts alike, however many cells.
    wanted[7] = np.where(on, share, ~beside)
    wanted[8] = np.where(on, share, 0.1 * share * (beside & learnt[owners]))
    return wanted


def _inset(
    rng: np.random.Generator, cut: np.ndarray, faces: np.ndarray, ground: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A piece of `cut` on another `ground`, as on a poster or a screen: no body gives it away."""
    centre, height = complex(*rng.uniform(0.2, 0.8, 2) * len(cut)), rng.uniform(0.1, 0.5) * len(cut)
    if faces["sure"].any():
        centre, height = rng.choice(faces[faces["sure"]])[["centre", "height"]].tolist()
    sides = height * rng.uniform(1.5, 2.6) * rng.uniform(0.9, 1.1, 2)
    shape = (centre.real, centre.imag), tuple(sides), rng.uniform(0, 180)
    inside = np.zeros(cut.shape[:2], np.uint8)
    if rng.random() < 0.6:
        cv2.ellipse(inside, shape, (1,), -1)
    else:
        cv2.fillConvexPoly(inside, cv2.boxPoints(shape).astype(np.int32), (1,))
    distances = abs(faces["centre"] - centre)
    faces["sure"] &= distances + 0.4 * faces["height"] < sides.min() / 2
    in_sight = distances < 0.7 * sides.max() + faces["height"] / 2
    return cv2.copyTo(cut, inside, ground), faces[in_sight]


class DetectorTrainer(Trainer):
    network: Detector

    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        self.scenes = Scenes(settings)
        self.network = Detector(any_roll=True)
        published = read_yunet(settings.wheel("yuface"))
        self.network.load_state_dict(published.state_dict(), strict=False)
        assert self.network.rolled is not None
        self.network.requires_grad_(False)
        self._rolled = rolled = self.network.rolled.requires_grad_(True)
        self.adopt(published)
        inherited = nn.ModuleList([rolled.stages, rolled.laterals, rolled.heads])
        added = {"params": [*rolled.early.parameters(), *rolled.deeper.parameters()], "lr": 2e-3}
        self.optimisers = [Soap([*in_proportion(inherited, 4e-3), added], lr=0)]
        self._odds = self.scenes.odds(24, portrait=0.08)
        pictures, kinds = self.scenes.pictures, self.scenes.kinds
        self._backgrounds = np.concatenate(
            [pictures[kinds[pictures] == kind] for kind in ("scene", "negative", "negative")]
        )

    def adopt(self, stored: Network) -> None:
        """An upright detector gives the second top its layers, and the score's and box's heads."""
        if stored.config["any_roll"]:
            return super().adopt(stored)
        assert isinstance(stored, Detector)
        self._rolled.stages.load_state_dict(nn.ModuleList(stored.stages[2:]).state_dict())
        self._rolled.laterals.load_state_dict(stored.laterals.state_dict())
        theirs = stored.heads.state_dict()
        for key, ours in self._rolled.heads.state_dict().items():
            level, rest = key.split(".", 1)
            score, box = (theirs[f"{level}.{head}.{rest}"].to(ours) for head in (1, 2))
            ours.copy_(torch.cat([score, box, 0.3 * ours[5:]]))

    def _maps(self, seen: Tensor) -> list[Tensor]:
        return self._rolled(*self.network.trunk(seen))

    def _cut(self, rng: np.random.Generator, side: int) -> tuple[np.ndarray, np.ndarray]:
        """A square around a face or anywhere, and the faces in and around it."""
        upright = rng.random() < _UPRIGHT_SHARE
        turn = np.exp(1j * (rng.normal(0, 0.12) if upright else rng.uniform(0, 2 * np.pi)))
        if len(self._backgrounds) and rng.random() < 0.25:
            picture, zoom = rng.choice(self._backgrounds), np.exp(rng.uniform(-1.4, 0.4))
            height, width = read_scene(self.scenes.paths[picture]).shape[:2]
            centre = complex(*rng.uniform(0.15, 0.85, 2) * (width, height))
        else:
            for _ in range(20):
                face = self.scenes.sure[np.searchsorted(self._odds, rng.random())]
                zoom = np.exp(rng.uniform(*np.log(_FACE_PX[side]))) / face["height"]
                if rng.uniform(0, 0.35) < zoom < 2:
                    break
            picture = face["picture"]
            centre = face["centre"] + complex(*rng.uniform(-0.42, 0.42, 2)) * side / zoom / turn
        view = View(centre, zoom * turn, side, rng.random() < 0.5)
        faces = self.scenes.faces[picture].copy()
        faces["centre"] = view.place(faces["centre"])
        faces["across"] = view.turn(faces["across"]) / (-zoom if view.mirrored else zoom)
        faces["width"] *= zoom
        faces["height"] *= zoom
        offsets = faces["centre"] - side / 2 * (1 + 1j)
        outside = np.maximum(abs(offsets.real), abs(offsets.imag)) - side / 2
        faces["sure"] &= outside < 0
        cut = view.cut(self.scenes.paths[picture], self.scenes.ground(rng, side))
        faces = faces[outside < 0.3 * faces["height"]]
        if rng.random() < _INSET_SHARE and (ground := self.scenes.ground(rng, side)) is not None:
            cut, faces = _inset(rng, cut, faces, ground)
        return spoil(rng, expose(rng, cut), 0.08), faces

    def _mosaic(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        side = _SIDE if rng.random() < 0.45 else _SIDE // 2
        mosaic, faces = np.empty((_SIDE, _SIDE, 3), np.uint8), []
        for y in range(0, _SIDE, side):
            for x in range(0, _SIDE, side):
                mosaic[y : y + side, x : x + side], own = self._cut(rng, side)
                own["centre"] += complex(x, y)
                faces.append(own)
        return mosaic, targets(np.concatenate(faces))

    def _batch(self, rng: np.random.Generator, count: int) -> tuple[Tensor, Tensor]:
        mosaics, wanted = zip(*(self._mosaic(rng) for _ in range(count)), strict=True)
        seen = to_batch(mosaics, self.settings.device)
        return seen, torch.from_numpy(np.stack(wanted)).to(seen.device)

    def losses(self, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        seen, wanted = self._batch(rng, self.settings.batch or 12)
        ours = torch.cat([level.flatten(2) for level in self._maps(seen)], 2).float()
        score = F.binary_cross_entropy_with_logits(ours[:, 0], wanted[:, 0], reduction="none")
        box = F.smooth_l1_loss(ours[:, 1:5], wanted[:, 1:5], reduction="none", beta=0.1)
        roll = (ours[:, 5:] - wanted[:, 5:7]).square().sum(1)
        count = 8 * len(seen)
        return {
            "score": (score * wanted[:, 7] * (1 + wanted[:, 0])).sum() / count,
            "box": 0.6 * (box.sum(1) * wanted[:, 8]).sum() / count,
            "roll": (roll * wanted[:, 8]).sum() / count,
        }

    def sheet(self, rng: np.random.Generator) -> list[Tensor]:
        """Mosaics, and below them the scores."""
        seen, _ = self._batch(rng, 6)
        scores = [F.interpolate(level[:, :1].sigmoid(), _SIDE) for level in self._maps(seen)]
        return [seen, torch.cat(scores, 1) * 2 - 1]
