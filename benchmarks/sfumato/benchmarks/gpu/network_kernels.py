"""Compares the kernels for torch tensors with their references."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from sfumato.kernels.aad import aad
from sfumato.kernels.bias_act import bias_act
from sfumato.kernels.tensors import references_only
from sfumato.kernels.upfirdn import upfirdn
from sfumato.runtime.parity import Comparison

_TOLERANCES = {torch.float32: 2e-4, torch.float16: 2e-3}
Case = tuple[str, Callable[..., Tensor], list[Tensor]]


def _halves(x: Tensor, maps: Tensor, codes: Tensor, *mask: Tensor) -> Tensor:
    """As the models call it: gains and shifts are halves of one tensor."""
    return aad(x, *maps.chunk(2, 1), *codes.chunk(2, 1), *mask)


def _off_alignment(x: Tensor, bias: Tensor) -> Tensor:
    return bias_act(x[1:], bias, 0.1, 0.7)


def _cases() -> Iterator[Case]:
    noise = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    for n, c, h, w in [(2, 5, 3, 7), (1, 40, 19, 15), (2, 300, 2, 2)]:
        terms = [noise(n, 2 * c, h, w), noise(n, 2 * c, 1, 1), noise(1, c, 1, 1) / c**0.5, noise(1)]
        # A sum of the squares of these would overflow fp16, and cancel in fp32.
        yield f"aad {c}x{h}x{w}", _halves, [300 + 8 * noise(n, c, h, w), *terms]
    for shape in [(3, 7), (2, 5, 3, 7), (3, 33, 9, 11)]:
        yield f"bias_act {shape}", bias_act, [noise(shape), noise(shape[1])]
        yield f"bias_act {shape}, unaligned", _off_alignment, [noise(shape), noise(shape[1])]
    for up, down, pad in [(1, 1, (1, 1)), (2, 1, (2, 1)), (1, 2, (2, 2)), (3, 2, (-1, 5))]:
        resample = partial(upfirdn, up=up, down=down, pad=pad)
        yield f"upfirdn {up}/{down} {pad}", resample, [noise(2, 19, 7, 15), noise(4, 3)]


@torch.no_grad()
def compare_network_kernels(device: str = "cuda") -> Iterator[Comparison]:
    """Against the reference in fp64 on the CPU, as a share of the answer's largest value."""
    for subject, function, given in _cases():
        for dtype, tolerance in _TOLERANCES.items():
            with references_only():
                wanted = function(*(tensor.to(dtype).double() for tensor in given))
            for layout in (torch.contiguous_format, torch.channels_last):
                placed = [tensor.to(device, dtype) for tensor in given]
                placed = [t.contiguous(memory_format=layout) if t.ndim == 4 else t for t in placed]
                found = function(*placed).cpu()
                error = float((found - wanted).abs().max() / wanted.abs().max())
                fits = (found.shape, found.dtype) == (wanted.shape, dtype)
                yield Comparison(f"{subject}, {dtype}, {layout}", error if fits else 1, tolerance)
