"""What people notice first in a face, read from a real one or from a look's style.

Traits are N x 4: the chance of being male, age in years, and the lightness of skin and of hair,
from 0 to 1.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.generator import LATENT_SIZE
from sfumato.models.network import Network
from sfumato.models.parser import CLASSES

LOOKS = 64  # How many a face has to choose from.
SPANS = 3
OFFERED_TRUNCATION = 0.6  # Below the usual, since their shifts spread them out again.
_BROW_ROW = 26  # Of the parser's 64. Below it, the rest of a person is ears, neck and clothes too.
_LUMA = (0.299, 0.587, 0.114)


def skin_and_hair(logits: Tensor) -> tuple[Tensor, Tensor]:
    """N x 1 x 64 x 64 weights for each, which sum to 1. A bald scalp counts as hair."""
    chances = logits.softmax(1) + 1e-6
    skin, rest = (chances[:, n : n + 1] for n in map(CLASSES.index, ("skin", "rest of person")))
    hair = F.pad(rest[:, :, :_BROW_ROW], (0, 0, 0, rest.shape[2] - _BROW_ROW))
    return skin / skin.sum((2, 3), keepdim=True), hair / hair.sum((2, 3), keepdim=True)


def lightness(crop: Tensor) -> Tensor:
    """N x 1 x 64 x 64, from the parser's input."""
    red, green, blue = (F.avg_pool2d(crop, 2) / 2 + 0.5).split(1, 1)
    return _LUMA[0] * red + _LUMA[1] * green + _LUMA[2] * blue


def _with_chance(scores: Tensor) -> Tensor:
    return torch.cat([scores[..., :1].sigmoid(), scores[..., 1:]], -1)


class Traits(Network):
    """Linear maps. Each of `flaws` is above 0 for a style that has that flaw.

    The generator's own looks are mostly light-skinned, young and female. So each is shifted by a
    random share of each of `spans`, from `origin`: towards dark skin, towards men, and towards age.
    """

    origin: Tensor
    spans: Tensor

    def __init__(self, feature_size: int, flaw_count: int) -> None:
        super().__init__(feature_size=feature_size, flaw_count=flaw_count)
        self.from_middle = nn.Linear(feature_size, 2)
        self.from_style = nn.Linear(LATENT_SIZE, 4)
        self.flaws = nn.Linear(LATENT_SIZE, flaw_count)
        self.register_buffer("origin", torch.zeros(LATENT_SIZE))
        self.register_buffer("spans", torch.zeros(SPANS, LATENT_SIZE))

    def scores(self, middle: Tensor, crop: Tensor, logits: Tensor) -> Tensor:
        """A face's traits with gender as a logit, from the encoder's middle and the parser."""
        light = lightness(crop)
        parts = [(light * weights).sum((2, 3)) for weights in skin_and_hair(logits)]
        return torch.cat([self.from_middle(middle), *parts], 1)

    def of_face(self, middle: Tensor, crop: Tensor, logits: Tensor) -> Tensor:
        return _with_chance(self.scores(middle, crop, logits))

    def forward(self, styles: Tensor, shares: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The shifted styles, their traits, and each one's worst flaw.

        Flaws are judged before the shift, so that no skin tone is dropped more than another.
        """
        shifted = styles + self.origin + shares @ self.spans
        return shifted, _with_chance(self.from_style(shifted)), self.flaws(styles).amax(-1)
