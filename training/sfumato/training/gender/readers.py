"""The frozen networks whose features a SAN learns to move: matchers and general vision models."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.encoder import Encoder
from sfumato.models.layers import imagenet_input
from sfumato.training.critics import backend_view
from sfumato.training.gender.probes import Gap, descriptions
from sfumato.training.generated import fingerprint
from sfumato.training.importers.onnx_matcher import OnnxMatcher
from sfumato.training.importers.resnet import ResNet
from sfumato.training.settings import TrainingError, TrainSettings


@dataclass
class Reader:
    """A frozen network in one framing: `stages` gives feature maps, then perhaps an embedding."""

    name: str
    stages: Callable[[Tensor], list[Tensor]]
    portrait: bool = False
    gaps: list[Gap] = field(default_factory=list)

    def describe(self, faces: Tensor) -> list[Tensor]:
        """Vectors for each face. A matcher's last one is its unit embedding."""
        outputs = self.stages(faces)
        maps = descriptions([output for output in outputs if output.ndim == 4])
        return maps + [F.normalize(output) for output in outputs if output.ndim == 2]

    def fit(self, views: Iterable[Tensor], male: Tensor, cache: Path) -> None:
        if not cache.exists():
            vectors = zip(*map(self.describe, views), strict=True)
            gaps = [Gap.fit(torch.cat(parts), male) for parts in vectors]
            named = (gap._asdict().items() for gap in gaps)
            save_file({f"{n}.{k}": v for n, parts in enumerate(named) for k, v in parts}, cache)
        stored = load_file(cache, str(male.device))
        count = len(stored) // len(Gap._fields)
        self.gaps = [Gap(*(stored[f"{n}.{part}"] for part in Gap._fields)) for n in range(count)]


def _matcher_stages(matcher: OnnxMatcher, faces: Tensor) -> list[Tensor]:
    *maps, embedding = matcher.stages(faces)
    last_of_each_size = {stage.shape[-1]: stage for stage in maps if stage.shape[-1] <= 28}
    return [*last_of_each_size.values(), embedding]


def _encoder_stages(encoder: Encoder, faces: Tensor) -> list[Tensor]:
    return [encoder.middle(faces)[:, :, None, None], encoder(faces)]


def _transformer_stages(model: Any, faces: Tensor) -> list[Tensor]:
    """The patches' states after each third of the layers."""
    states = model(imagenet_input(faces), output_hidden_states=True).hidden_states[1:]
    side = faces.shape[-1] // model.config.patch_size
    thirds = (states[len(states) * third // 3 - 1][:, 1:] for third in (1, 2, 3))
    return [F.layer_norm(s, s.shape[2:]).mT.unflatten(2, (side, side)) for s in thirds]


def matchers(settings: TrainSettings, encoder: Encoder) -> list[Reader]:
    return [
        Reader(fingerprint(path), partial(_matcher_stages, OnnxMatcher(path).to(settings.device)))
        for path in settings.teachers
    ] or [Reader(fingerprint(settings.trained("encoder")), partial(_encoder_stages, encoder))]


def general_models(settings: TrainSettings) -> list[Reader]:
    readers = []
    if settings.backbone:
        resnet, name = ResNet(settings.backbone, settings.device), fingerprint(settings.backbone)
        readers += [Reader(name, resnet.stages), Reader(f"{name}-portrait", resnet.stages, True)]
    if folder := settings.transformer:
        try:
            from transformers import Dinov2Model

            name = fingerprint(folder / "model.safetensors")
            model: Any = Dinov2Model.from_pretrained(folder, use_safetensors=True)
        except (ImportError, OSError) as error:
            raise TrainingError(
                f"--transformer needs the transformers package and a DINOv2 folder: {error}"
            ) from None
        model.to(settings.device).eval().requires_grad_(False)
        readers.append(Reader(name, partial(_transformer_stages, model)))
    return readers


def paired(
    rng: np.random.Generator,
    before: Tensor,
    after: Tensor,
    landmarks: np.ndarray,
    read: Callable,
    portrait: bool,
    rows: np.ndarray,
) -> tuple:
    """Readings of some rows of two batches of crops, under the same random view."""
    seed, pair = int(rng.integers(2**62)), []
    for faces in (before, after):
        torch.manual_seed(seed)
        view = backend_view(np.random.default_rng(seed), faces[rows], landmarks[rows], portrait)
        pair.append(read(view))
    return tuple(pair)
