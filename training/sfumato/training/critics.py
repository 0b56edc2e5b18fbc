"""Matchers that tell DisenNet whether an identity came through."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.pipeline.geometry import chain, invert, matcher_transform, reframe
from sfumato.runtime.alignment import CROP_SIZE, MATCHER_SIZE
from sfumato.training.augment import jitter, mirror, relight
from sfumato.training.ridge import Ridge


class Critic:
    """A matcher, and a linear map to its embeddings from the identity encoder's.

    The map gives a target for any embedding, so identities can be sampled without a photo.
    """

    def __init__(self, matcher: Callable[[Tensor], Tensor], ours: Tensor, theirs: Tensor) -> None:
        """`ours` and `theirs` are unit embeddings of the same faces, by encoder and by matcher."""
        self.matcher = matcher
        self.our_mean, self.mean = ours.mean(0), theirs.mean(0)
        self.translate = Ridge(ours - self.our_mean, 0.01).fit(theirs - self.mean)

    def distances(self, faces: Tensor, identities: Tensor) -> Tensor:
        """The paper's equation 5, for each face."""
        target = (identities - self.our_mean) @ self.translate
        return 1 - F.cosine_similarity(F.normalize(self.matcher(faces)) - self.mean, target)


def backend_view(
    rng: np.random.Generator, crops: Tensor, landmarks_xy: np.ndarray, portrait: bool = False
) -> Tensor:
    """The 112 px faces that some backend might cut from these crops; a `portrait` has the hair.

    Each is misaligned, blurred, relit and noisy in its own way. Patterns that fool only the
    critics do not survive that, so what is learnt carries over to other matchers.
    """
    grids = []
    pixels = np.stack(
        [*np.meshgrid(range(MATCHER_SIZE), range(MATCHER_SIZE)), np.ones((MATCHER_SIZE,) * 2)], -1
    )
    for points in landmarks_xy:
        framing = reframe(MATCHER_SIZE) if portrait else matcher_transform(points)
        transform = chain(framing, jitter(rng, MATCHER_SIZE, 2, 0.035, 0.012))
        if rng.random() < 0.5:
            transform = chain(transform, mirror(MATCHER_SIZE))
        grids.append((2 * pixels @ invert(transform).T + 1) / CROP_SIZE - 1)
    grid = torch.tensor(np.stack(grids)).to(crops)
    wobble = F.interpolate(
        0.008 * torch.randn(len(crops), 2, 6, 6).to(crops), MATCHER_SIZE, mode="bilinear"
    )
    faces = F.grid_sample(
        crops, grid + wobble.permute(0, 2, 3, 1), padding_mode="border", align_corners=False
    )
    blurred = F.avg_pool2d(faces.contiguous(), 3, 1, 1, count_include_pad=False)
    faces = relight(torch.lerp(faces, blurred, torch.rand_like(faces[:, :1, :1, :1])), 0.4)
    return (faces + 0.02 * torch.randn_like(faces)).contiguous(memory_format=torch.channels_last)
