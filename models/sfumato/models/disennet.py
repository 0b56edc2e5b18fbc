"""DisenNet: writes an identity embedding into a virtual face.

The compact generator does not redraw the face. It moves and shades the virtual face's inner
part, which keeps that face's sharpness at a fraction of the arithmetic.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.kernels.aad import aad
from sfumato.models.layers import conv_leaky
from sfumato.models.network import Network
from sfumato.models.shaper import Shaper

TOP, LEFT, WINDOW = 72, 48, 160  # The part of a 256 px crop that can change.
FLOW_PX = 10.0  # Of a flow of 1.
_SKIN_GAIN = (0.88, 1.04, 1.12)  # Skin reddens in shadow; an even gain would look like soot.


def inner(crop: Tensor) -> Tensor:
    return crop[:, :, TOP : TOP + WINDOW, LEFT : LEFT + WINDOW]


def matcher_view(crop: Tensor) -> Tensor:
    """What a 112 px matcher sees of a 256 px crop whose face lies on the template."""
    return F.interpolate(crop[:, :, 26:230, 26:230], 112, mode="bilinear")


def _double(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2)


class AttributeEncoder(nn.Module):
    """A U-Net whose decoder levels, coarse to fine, are the attributes."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        sizes = [*reversed(widths), widths[0]]
        self.entry = conv_leaky(3, sizes[0])
        self.down = nn.ModuleList(conv_leaky(a, b, 3, 2) for a, b in pairwise(sizes))
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in reversed(list(pairwise(sizes))))
        self.up = nn.ModuleList(conv_leaky(w, w, 3 if w > widths[-1] else 1) for w in widths)

    def forward(self, crop: Tensor) -> list[Tensor]:
        skips = [self.entry(F.avg_pool2d(inner(crop), 2))]
        for stage in self.down:
            skips.append(stage(skips[-1]))
        levels = [skips.pop()]
        for narrow, up in zip(self.narrow, self.up, strict=True):
            levels.append(up(_double(narrow(levels[-1])) + skips.pop()))
        return levels[1:]


class Aad(nn.Module):
    """Adaptive attentional denormalisation: a learnt mask picks identity or attributes."""

    def __init__(self, width: int, attribute_width: int, identity_size: int) -> None:
        super().__init__()
        self.from_attributes = nn.Conv2d(attribute_width, 2 * width, 1)
        self.from_identity = nn.Linear(identity_size, 2 * width)
        self.mask = nn.Conv2d(width, 1, 1)

    def forward(self, x: Tensor, attributes: Tensor, identity: Tensor) -> Tensor:
        by_attributes = self.from_attributes(attributes).chunk(2, 1)
        by_identity = self.from_identity(identity)[:, :, None, None].chunk(2, 1)
        return aad(x, *by_attributes, *by_identity, *self.mask.parameters())


class AadBlock(nn.Module):
    def __init__(self, width: int, attribute_width: int, identity_size: int) -> None:
        super().__init__()
        self.aad = Aad(width, attribute_width, identity_size)
        self.conv = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor, attributes: Tensor, identity: Tensor) -> Tensor:
        return x + self.conv(F.relu(self.aad(x, attributes, identity)))


class AadGenerator(nn.Module):
    """Identity and attributes to a flow field (20 x 20) and a shading field (80 x 80).

    If `fine`, the flow is 40 x 40, and the shading has a fifth channel for local contrast.
    """

    def __init__(
        self,
        embedding_size: int,
        attribute_widths: Sequence[int],
        widths: Sequence[int],
        depths: Sequence[int],
        fine: bool = False,
    ) -> None:
        super().__init__()
        size = 2 * embedding_size
        self.identity = nn.Sequential(nn.Linear(size, 384), nn.SiLU(), nn.Linear(384, size))
        self.seed = nn.Linear(size, 32 * 10 * 10)
        self.entries = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in pairwise([32, *widths]))
        self.blocks = nn.ModuleList(
            nn.ModuleList(AadBlock(width, attribute_width, size) for _ in range(depth))
            for width, attribute_width, depth in zip(widths, attribute_widths, depths, strict=False)
        )
        self.join = nn.Conv2d(attribute_widths[-1], widths[-1], 1)
        self.polish = conv_leaky(widths[-1], widths[-1])
        self.to_flow = nn.Conv2d(widths[1], 2, 3, padding=1)
        self.to_fine_flow = nn.Conv2d(widths[2], 2, 3, padding=1) if fine else None
        self.to_shade = nn.Conv2d(widths[-1], 5 if fine else 4, 3, padding=1)
        for output in filter(None, (self.to_flow, self.to_fine_flow, self.to_shade)):
            for parameter in output.parameters():
                nn.init.zeros_(parameter)

    def forward(self, identities: Tensor, attributes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        identity = identities + self.identity(identities)
        x = self.seed(identity).view(-1, 10, 10, 32).permute(0, 3, 1, 2)
        levels: list[Tensor] = []
        for entry, blocks, maps in zip(self.entries, self.blocks, attributes, strict=False):
            x = _double(entry(x)) if levels else entry(x)
            for block in blocks.children():
                x = block(x, maps, identity)
            levels.append(x)
        x = self.polish(_double(self.entries[-1](x)) + self.join(attributes[-1]))
        flow = self.to_flow(levels[1])
        if self.to_fine_flow:
            flow = F.interpolate(flow, scale_factor=2, mode="bilinear")
            flow = flow + 0.3 * self.to_fine_flow(levels[2])
        return torch.tanh(0.1 * flow), 0.1 * self.to_shade(x)


def _fade(size: int) -> Tensor:
    """1 over the face, falling to 0 at the window's rounded edge."""
    axis = torch.linspace(-1, 1, size).abs() ** 4
    return ((1 - (axis[None] + axis[:, None]) ** 0.25) * 6).clamp(0, 1)[None, None]


def detail(face: Tensor) -> Tensor:
    """Features up to a brow's width. Scaling them fades or deepens what is there, with no ghost."""
    coarse = F.avg_pool2d(F.avg_pool2d(face, 4), 3, 1, 1, count_include_pad=False)
    return face - F.interpolate(coarse, WINDOW, mode="bilinear")


class Disentangler(Network):
    """Crops are N x 3 x 256 x 256 RGB in [-1, 1]. Embeddings come straight from the encoder.

    `attributes(crop)` gives a list of maps, and `forward(embedding, crop, own_embedding, maps)`
    the crop with that identity. `own_embedding` is the crop's own. With a `second_size`, both
    go on with the second encoder's unit embedding, or with zeros where that is withheld.
    """

    attributes: nn.Module
    second_size = 0


class DisenNet(Disentangler):
    mean_embedding: Tensor
    mean_second: Tensor
    columns: Tensor
    rows: Tensor
    flow_fade: Tensor
    shade_fade: Tensor
    tint: Tensor

    def __init__(
        self,
        embedding_size: int = 128,
        attribute_widths: Sequence[int] = (96, 48, 24, 8),
        widths: Sequence[int] = (128, 80, 40, 16),
        depths: Sequence[int] = (2, 2, 2),
        fine: bool = False,
        second_size: int = 0,
        overdrive: float = 1.0,
        style_axes: int = 0,
    ) -> None:
        super().__init__(
            embedding_size=embedding_size,
            attribute_widths=attribute_widths,
            widths=widths,
            depths=depths,
            fine=fine,
            second_size=second_size,
            overdrive=overdrive,
            style_axes=style_axes,
        )
        self.shaper = Shaper(embedding_size, style_axes) if style_axes else None
        self.second_size = second_size
        if second_size:
            self.register_buffer("mean_second", torch.zeros(second_size))
            self.from_second = nn.Linear(second_size, 2 * embedding_size, bias=False)
            nn.init.zeros_(self.from_second.weight)
        self.attributes = AttributeEncoder(attribute_widths)
        self.generator = AadGenerator(embedding_size, attribute_widths, widths, depths, fine)
        self.register_buffer("mean_embedding", torch.zeros(embedding_size))
        axis = (torch.arange(WINDOW) * 2 + 1) / WINDOW - 1
        x, y = torch.eye(2)[:, None, :, None, None] * axis  # Apart, they keep the graphs small.
        self.register_buffer("tint", torch.tensor(_SKIN_GAIN).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("columns", x, persistent=False)
        self.register_buffer("rows", y.mT.contiguous(), persistent=False)
        self.register_buffer("flow_fade", _fade(WINDOW // (4 if fine else 8)), persistent=False)
        self.register_buffer("shade_fade", _fade(WINDOW // 2), persistent=False)

    def centre(self, embedding: Tensor) -> Tensor:
        """Unit variance about the mean face. A zero embedding gives NaN, which is then masked."""
        centred = embedding / embedding.norm(dim=1, keepdim=True) - self.mean_embedding
        return centred * torch.rsqrt(centred.square().mean(1, keepdim=True))

    def fields(
        self,
        embedding: Tensor,
        own_embedding: Tensor,
        attributes: Sequence[Tensor],
        force: Tensor | float = 1,
    ) -> tuple[Tensor, Tensor]:
        """`own_embedding` is the virtual face's: the identity that has to be taken out."""
        size, both = self.config["embedding_size"], (embedding, own_embedding)
        identities = torch.cat([self.centre(part[:, :size]) for part in both], 1)
        if self.second_size:
            wanted, own = (
                part[:, size:] - self.mean_second * part[:, size:].square().sum(1, keepdim=True)
                for part in both
            )
            identities = identities + self.from_second((wanted - own) * self.second_size**0.5)
        flow, shade = self.generator(identities, attributes)
        if not self.training:
            force = force * self.config["overdrive"]
            flow, shade = force * flow, force * shade
        return flow * self.flow_fade, shade * self.shade_fade

    def move(self, face: Tensor, flow: Tensor) -> Tensor:
        """The window `face`, with each pixel fetched from where the flow points."""
        flow = F.interpolate(flow * (2 * FLOW_PX / WINDOW), WINDOW, mode="bilinear")
        grid = (flow + self.columns + self.rows).permute(0, 2, 3, 1)
        return F.grid_sample(face, grid, padding_mode="border", align_corners=False)

    def paint(self, crop: Tensor, flow: Tensor, shade: Tensor) -> Tensor:
        """Apply the fields. Shading is mostly a gain on the light, so it suits any skin tone."""
        face = inner(crop)
        moved = self.move(face, flow)
        shade = F.interpolate(shade, WINDOW, mode="bilinear")
        if self.config["fine"]:
            moved = moved + torch.tanh(4 * shade[:, 4:]) * detail(moved)
        change = moved + (moved + 1) * self.tint * shade[:, :1] + 0.3 * shade[:, 1:4] - face
        return crop + F.pad(change, (LEFT, 256 - LEFT - WINDOW, TOP, 256 - TOP - WINDOW))

    def forward(
        self,
        embedding: Tensor,
        crop: Tensor,
        own_embedding: Tensor,
        attributes: Sequence[Tensor],
        force: Tensor | float = 1,
    ) -> Tensor:
        return self.paint(crop, *self.fields(embedding, own_embedding, attributes, force))
