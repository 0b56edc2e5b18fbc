"""StyleGAN2's resampling: insert zeros, pad, filter and drop samples."""

from torch import Tensor
from torch.nn import functional as F


def upfirdn(
    x: Tensor, taps: Tensor, up: int = 1, down: int = 1, pad: tuple[int, int] = (0, 0)
) -> Tensor:
    """Convolve each plane of N x C x H x W with the 2-D `taps`, which carry any gain.

    `pad` counts upsampled pixels before and after, on both axes; a negative one crops.
    """
    channels, height, width = x.shape[1:]
    if up > 1:
        x = F.pad(x[:, :, :, None, :, None], (0, up - 1, 0, 0, 0, up - 1))
        x = x.reshape(-1, channels, height * up, width * up)
    weight = taps.flip(0, 1).to(x.dtype).expand(channels, 1, -1, -1)
    return F.conv2d(F.pad(x, (*pad, *pad)), weight, stride=down, groups=channels)
