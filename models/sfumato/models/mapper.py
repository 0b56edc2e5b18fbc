"""The latent mapper: moves a look's coarse styles until its face has a given layout."""

import torch
from torch import Tensor, nn

from sfumato.models.generator import LATENT_SIZE, StyleGenerator
from sfumato.models.layers import conv_leaky
from sfumato.models.network import Network
from sfumato.models.parser import CLASSES, POSE_UNIT_DEGREES

COARSE_STYLES = 2  # The 4 x 4 and 8 x 8 blocks. Deeper mixing would copy the hairstyle.
TRUNCATION = 0.7
# What a tempered mapper keeps, as measured from the mean face.
_LOOK_SHARE, _OUTLINE_SHARE = 0.45, 0.6
_MOST_TURN_DEGREES = 28.0, 14.0  # Yaw and pitch.


class LatentMapper(Network):
    def steer(
        self, layout: Tensor, pose: Tensor, styles: Tensor, generator: StyleGenerator
    ) -> Tensor:
        """Style mixing: a look's styles, with the coarse ones changed to give this layout."""
        raise NotImplementedError


class Mapper(LatentMapper):
    """Sees only the parsing map and the pose: fed pixels, a mapper learns to redraw the person.

    The layout is squeezed into a short code. The look's own code is swapped for it, and the
    rest of the look's style is left alone, so one key stays one person as the head turns.

    Real photos have layouts that the generator never drew. Followed exactly, they give washed-out
    faces and ghosts of a second head, so a `tempered` mapper stays nearer to the mean face.
    """

    mean_style: Tensor
    most_turn: Tensor

    def __init__(
        self, classes: int = len(CLASSES), code_size: int = 12, tempered: bool = False
    ) -> None:
        super().__init__(classes=classes, code_size=code_size, tempered=tempered)
        self.outline = nn.Sequential(
            nn.AvgPool2d(2),
            conv_leaky(classes, 16, 3, 2),
            conv_leaky(16, 32, 3, 2),
            conv_leaky(32, 32, 3, 2),
            nn.Flatten(),
            nn.Linear(512, code_size - 2),
        )
        self.own_code = nn.Linear(LATENT_SIZE, code_size)
        self.directions = nn.Linear(code_size, LATENT_SIZE)
        nn.init.zeros_(self.directions.weight)
        self.register_buffer("mean_style", torch.zeros(1, LATENT_SIZE), persistent=tempered)
        most_turn = torch.tensor(_MOST_TURN_DEGREES) / POSE_UNIT_DEGREES
        self.register_buffer("most_turn", most_turn, persistent=False)

    def code(self, layout: Tensor, pose: Tensor) -> Tensor:
        return torch.cat([pose / POSE_UNIT_DEGREES, self.outline(layout)], 1)

    def swap(self, code: Tensor, look: Tensor) -> Tensor:
        """The look's style, with `code` in place of its own."""
        return look + (code - self.own_code(look)) @ self.directions.weight.T

    def forward(self, layout: Tensor, pose: Tensor, look: Tensor) -> Tensor:
        """N x classes x 64 x 64 layout, N x 2 degrees and N x 512 style, to the coarse style."""
        code = self.code(layout, pose)
        if self.config["tempered"]:
            usual = self.own_code(self.mean_style)
            turn, outline = (code - usual)[:, :2], (code - usual)[:, 2:]
            turn = turn / (1 + (turn / self.most_turn) ** 4) ** 0.25
            code = usual + torch.cat([turn, _OUTLINE_SHARE * outline], 1)
            look = self.mean_style + _LOOK_SHARE * (look - self.mean_style)
        return self.swap(code, look)

    def steer(
        self, layout: Tensor, pose: Tensor, styles: Tensor, generator: StyleGenerator
    ) -> Tensor:
        look = styles[:, -1]
        return mix_styles(self(layout, pose, look), look, generator.style_count)


def mix_styles(coarse: Tensor, fine: Tensor, count: int, depth: int = COARSE_STYLES) -> Tensor:
    """N x `count` x 512: `coarse` for the first `depth` resolutions, then `fine`."""
    return torch.stack([coarse] * depth + [fine] * (count - depth), 1)
