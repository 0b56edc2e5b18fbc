"""Reads a CelebAMask-HQ folder: 19 classes, labelled by its authors, and head poses."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from rich.progress import track

from sfumato.runtime.alignment import CROP_SIZE
from sfumato.training.generated import cached, fingerprint
from sfumato.training.parsing_data import Labelled
from sfumato.training.photos import MASK_FOLDER, read_photo
from sfumato.training.settings import TrainingError, TrainSettings

# Class 0 is the background. Where masks overlap, the later part lies on top.
PARTS = (
    *("skin", "l_brow", "r_brow", "l_eye", "r_eye", "eye_g", "l_ear", "r_ear", "ear_r"),
    *("nose", "mouth", "u_lip", "l_lip", "neck", "neck_l", "cloth", "hair", "hat"),
)
_IN_MIRROR = {
    f"{a}_{part}": f"{b}_{part}" for part in ("brow", "eye", "ear") for a, b in ("lr", "rl")
}
_POSES = "CelebAMask-HQ-pose-anno.txt"


def find_celebamask(folders: Sequence[Path]) -> Path | None:
    return next((folder for folder in folders if (folder / MASK_FOLDER).is_dir()), None)


def _labels(root: Path, number: int) -> np.ndarray:
    labels = np.zeros((CROP_SIZE, CROP_SIZE), np.uint8)
    for label, part in enumerate(PARTS, 1):
        path = root / MASK_FOLDER / str(number // 2000) / f"{number:05}_{part}.png"
        if path.exists():
            with Image.open(path) as mask:
                labels[np.asarray(mask.convert("L").resize(labels.shape)) > 127] = label
    return labels


def read_celebamask(settings: TrainSettings, root: Path) -> Labelled:
    paths = sorted((root / "CelebA-HQ-img").glob("*.jpg"))
    if not paths or not (root / _POSES).is_file():
        raise TrainingError(f"{root} needs CelebA-HQ-img and {_POSES} beside {MASK_FOLDER}")
    rows = (line.split() for line in (root / _POSES).read_text("utf-8-sig").splitlines())
    poses = {row[0]: row[1:3] for row in rows if len(row) == 4}
    if missing := [path.name for path in paths if path.name not in poses]:
        raise TrainingError(f"{_POSES} has no yaw, pitch and roll for {missing[0]}")

    def crops() -> np.ndarray:
        size = (CROP_SIZE, CROP_SIZE)
        return np.stack(
            [
                cv2.resize(read_photo(path), size, interpolation=cv2.INTER_AREA)
                for path in track(paths, "reading photos")
            ]
        )

    def labels() -> np.ndarray:
        return np.stack([_labels(root, int(path.stem)) for path in track(paths, "reading masks")])

    name = f"celebamask-{fingerprint(root / _POSES)}-{len(paths)}"
    return Labelled(
        cached(settings.cache(f"{name}.npy"), crops),
        cached(settings.cache(f"{name}-labels.npy"), labels),
        np.array([poses[path.name] for path in paths], np.float32),
        view=1.0,
        mirrored=np.array(
            [0, *(PARTS.index(_IN_MIRROR.get(part, part)) + 1 for part in PARTS)], np.uint8
        ),
    )
