"""Data-parallel training under torchrun. In a lone process all of this does nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


@contextmanager
def joined(device: str) -> Iterator[str]:
    """Join torchrun's group, if there is one, and give this process's device."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield device
        return
    if device == "cuda":
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(device)
    # The others wait while the first rank indexes a data set, which can take hours.
    distributed.init_process_group("gloo" if device == "cpu" else "nccl", timeout=timedelta(days=1))
    try:
        yield device
    finally:
        distributed.destroy_process_group()


@contextmanager
def first_rank_first() -> Iterator[None]:
    """The first rank builds the caches, and the others then find them."""
    if rank() > 0:
        distributed.barrier()
    yield
    if distributed.is_initialized() and rank() == 0:
        distributed.barrier()


def in_parallel(module: nn.Module) -> nn.Module:
    """The module, with the first rank's weights and with its gradients averaged over the ranks."""
    if not distributed.is_initialized():
        return module
    # Some phases of a run leave parts unused, such as a discriminator.
    return DistributedDataParallel(module, find_unused_parameters=True)


def first_ranks(value: float, device: str) -> float:
    """The first rank's value. One clock makes every rank stop at the same step."""
    if not distributed.is_initialized():
        return value
    shared = torch.tensor(value, dtype=torch.float64, device=device)
    distributed.broadcast(shared, 0)
    return shared.item()
