"""StyleGAN2's resampling: insert zeros, pad, filter and drop samples."""

from torch import Tensor
from torch.nn import functional as F

from sfumato.kernels import tensors
from sfumato.kernels.launch import THREADS, Launch, blocks_for, pack


def upfirdn(
    x: Tensor, taps: Tensor, up: int = 1, down: int = 1, pad: tuple[int, int] = (0, 0)
) -> Tensor:
    """Convolve each plane of N x C x H x W with the 2-D `taps`, which carry any gain.

    `pad` counts upsampled pixels before and after, on both axes; a negative one crops.
    """
    if tensors.wants_kernel(x, taps):
        return _fused(x, taps, up, down, pad)
    channels, height, width = x.shape[1:]
    if up > 1:
        x = F.pad(x[:, :, :, None, :, None], (0, up - 1, 0, 0, 0, up - 1))
        x = x.reshape(-1, channels, height * up, width * up)
    weight = taps.flip(0, 1).to(x.dtype).expand(channels, 1, -1, -1)
    return F.conv2d(F.pad(x, (*pad, *pad)), weight, stride=down, groups=channels)


def _fused(x: Tensor, taps: Tensor, up: int, down: int, pad: tuple[int, int]) -> Tensor:
    rows, channels, *sides = x.shape
    height, width = (
        (side * up + sum(pad) - reach) // down + 1
        for side, reach in zip(sides, taps.shape, strict=True)
    )
    if min(height, width, up, down) < 1:
        raise ValueError(f"{tuple(taps.shape)} taps leave nothing of a {tuple(sides)} picture")
    x, taps = tensors.channels_last(x), tensors.floats(taps, x, *taps.shape)
    out = x.new_empty((rows, height, width, channels))
    addresses = (tensor.data_ptr() for tensor in (x, taps, out))
    sizes = (channels, *sides, height, width, *taps.shape)
    arguments = pack("3P10i", *addresses, *sizes, up, down, pad[0])
    kernel = f"upfirdn_{tensors.TYPE_NAMES[x.dtype]}"
    grid = (blocks_for(width * channels, THREADS), height, rows)
    tensors.enqueue(Launch("upfirdn", kernel, grid, (THREADS, 1, 1), arguments), x.device)
    return out.permute(0, 3, 1, 2)
