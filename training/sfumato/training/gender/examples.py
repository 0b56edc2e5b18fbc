"""Generated faces in pairs that differ in gender alone: examples of a natural retouching."""

import numpy as np
import torch
from rich.progress import track
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.classifiers import Classifiers
from sfumato.models.disennet import matcher_view
from sfumato.models.mapper import mix_styles
from sfumato.training.augment import relight
from sfumato.training.generated import cached, fingerprint, load_generator, random_styles
from sfumato.training.pictures import to_batch, to_pictures
from sfumato.training.settings import TrainSettings

_LEVELS = slice(3, 5)  # The 32 and 64 px styles change brows, lips and beard, and move nothing.
_STEP = 2.0  # In differences between men's and women's mean styles.
PUSH = 1.5  # About how far that step moves a classifier.


@torch.no_grad()
def gender_pairs(settings: TrainSettings, classifiers: Classifiers) -> np.ndarray:
    """N x 2 x 256 x 256 x 3: each face's more female form, then its more male one."""
    count = settings.samples or 1200

    def build() -> np.ndarray:
        generator = load_generator(settings)

        def draw(styles: Tensor) -> np.ndarray:
            batches = track(styles.split(2), "drawing faces")
            return np.concatenate([to_pictures(generator(batch)) for batch in batches])

        coarse, fine = (random_styles(generator, count, settings.seed + n, 0.85) for n in (3, 4))
        styles = mix_styles(coarse, fine, generator.style_count)
        faces = draw(styles)
        scores = torch.cat(
            [
                classifiers(matcher_view(to_batch(faces[start : start + 32], settings.device)), 0)
                for start in range(0, count, 32)
            ]
        )
        male = scores.argsort().argsort() >= count / 2
        across = fine[male].mean(0) - fine[~male].mean(0)
        styles[:, _LEVELS] += _STEP * (1 - 2 * male[:, None, None].float()) * across
        pairs = np.stack([faces, draw(styles)], 1)
        pairs[male.cpu()] = pairs[male.cpu(), ::-1]
        return pairs

    name = fingerprint(settings.trained("generator"), settings.trained("classifiers"))
    return cached(settings.cache(f"pairs-{name}-{settings.seed}-{count}.npy"), build)


def draw_examples(
    rng: np.random.Generator, pairs: np.ndarray, count: int, device: str
) -> tuple[Tensor, Tensor, Tensor]:
    """Faces, what they should become, and N x 1 of whether they begin as the male form."""
    chosen, male = rng.integers(len(pairs), size=count), np.arange(count) % 2
    stacked = np.concatenate([pairs[chosen, male], pairs[chosen, 1 - male]], 1)
    both = relight(to_batch(stacked[:, :, :: rng.choice([-1, 1])], device))
    # Most real faces are smaller than the crop, and so softer than these.
    factor = float(rng.choice([1, 0.6, 0.45]))
    small = F.interpolate(both, scale_factor=factor, mode="bilinear")
    before, after = F.interpolate(small, both.shape[2:], mode="bilinear").chunk(2, 2)
    # A change of complexion or of lighting is no part of the lesson.
    cast = F.interpolate(F.avg_pool2d(after - before, 64), before.shape[2:], mode="bilinear")
    return before, after - cast, torch.tensor(male[:, None]).to(before)
