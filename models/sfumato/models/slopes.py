"""An encoder's backward pass, written as forward operations so that any runtime can run it."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.encoder import Bottleneck

Back = Callable[[Tensor], Tensor]  # From a slope at a layer's output to the slope at its input.
# A ReLU's step is taken as a ramp. Slopes then depend less on this network's own kinks, and what
# follows from them carries better to other matchers.
SHARPNESS = 4.0


def traced(layer: nn.Module, x: Tensor, sharpness: float = SHARPNESS) -> tuple[Tensor, Back]:
    """What a frozen layer of an `IdentityEncoder` gives for `x`, and the way back."""
    match layer:
        case Bottleneck():
            y, back = traced(layer.body, x, sharpness)
            return y + layer.linear(x), lambda g: back(g) + _transposed(layer.linear, g)
        case nn.Sequential() if isinstance(layer[-1], nn.ReLU):
            conv, norm, _ = layer
            assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
            assert norm.running_var is not None
            y, gain = norm(conv(x)), norm.weight / (norm.running_var + norm.eps).sqrt()
            return F.relu(y), lambda g: _transposed(conv, g * (sharpness * y).sigmoid(), gain)
        case nn.Sequential():
            backs = []
            for part in layer:
                x, back = traced(part, x, sharpness)
                backs.append(back)
            return x, lambda g: _through(backs, g)
        case nn.Conv2d():
            return layer(x), lambda g: _transposed(layer, g)
        case nn.Flatten():
            return layer(x), lambda g: g[:, :, None, None]
        case nn.Linear():
            return layer(x), lambda g: g @ layer.weight
    raise TypeError(f"there is no way back through a {type(layer).__name__}")


def _through(backs: list[Back], slope: Tensor) -> Tensor:
    for back in reversed(backs):
        slope = back(slope)
    return slope


def _transposed(conv: nn.Conv2d, slope: Tensor, gain: Tensor | None = None) -> Tensor:
    """Plain convolutions stand in where they can, since runtimes have faster code for those."""
    weight = conv.weight if gain is None else conv.weight * gain[:, None, None, None]
    side, groups = conv.kernel_size[0], conv.groups
    if conv.stride[0] > 1:
        return F.conv_transpose2d(slope, weight, None, 2, side // 2, 1, groups)
    if side > 1 and conv.padding[0] == 0:  # It took in its whole map.
        return slope * weight.transpose(0, 1)
    weight = weight.flip(2, 3) if side > 1 else weight
    return F.conv2d(
        slope, weight if groups > 1 else weight.transpose(0, 1), None, 1, side // 2, 1, groups
    )
