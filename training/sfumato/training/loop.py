"""The loop that every trainer shares: seeding, schedule, progress, sheets and resuming."""

import json
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor, nn

from sfumato.models.network import Network, read_notes
from sfumato.training import ranks
from sfumato.training.pictures import write_sheet
from sfumato.training.settings import TrainingError, TrainSettings

_SAVE_EVERY_S = 60
_WARM_UP_STEPS = 40


class Trainer(ABC):
    """One network's data and losses. The constructor sets these three attributes."""

    network: Network
    optimisers: list[torch.optim.Optimizer]
    companions: nn.Module = nn.Identity()  # Trained beside the network, but not shipped.

    @abstractmethod
    def losses(self, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        """The weighted terms for one batch, whose sum is minimised. `progress` runs 0 to 1."""

    @abstractmethod
    def sheet(self, rng: np.random.Generator) -> list[Tensor]:
        """Rows of pictures to look at, each N x 3 x H x W in [-1, 1]."""

    def adopt(self, stored: Network) -> None:
        """Go on from a checkpoint's weights."""
        self.network.load_state_dict(stored.state_dict())

    def finish(self) -> dict[str, float]:
        """Fit what needs the finished network, and give figures to show. Gradients are off."""
        return {}


class _Losses(nn.Module):
    """A trainer's step as one forward pass, which is what data-parallel training needs."""

    def __init__(self, trainer: Trainer) -> None:
        super().__init__()
        self.network, self.companions = trainer.network, trainer.companions
        self.forward = trainer.losses


@dataclass
class Position:
    steps: int = 0
    seconds: float = 0

    @classmethod
    def read(cls, text: str) -> Self:
        return cls(**json.loads(text))

    def progress(self, settings: TrainSettings, start: Self, since: Self) -> float:
        """How far this is on the way from `since` to the end of a budget that began at `start`."""
        if settings.steps is not None:
            return (self.steps - since.steps) / (start.steps + settings.steps - since.steps)
        end_s = start.seconds + 60 * settings.minutes
        return (self.seconds - since.seconds) / (end_s - since.seconds)


def run(name: str, trainer: Trainer, settings: TrainSettings) -> Path:
    """Train until the budget is spent, going on from where an earlier run stopped."""
    trainer.network.to(settings.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    trainer.companions.to(settings.device)
    rates = [group["lr"] * settings.rate for group in _groups(trainer)]
    position, warm_from = _resume(name, trainer, settings)
    inherited = settings.inherited(name)
    start = Position.read(inherited.read_text()) if inherited.exists() else Position()
    if position.steps < start.steps:  # The bundle's checkpoint has been replaced.
        inherited.unlink(missing_ok=True)
        start = Position()
    losses = ranks.in_parallel(_Losses(trainer))
    history: dict[str, list[float]] = defaultdict(list)
    saved_at = position.seconds
    with Progress(console=Console(stderr=True, quiet=ranks.rank() > 0)) as display:
        bar = display.add_task(name, total=1)
        if (progress := position.progress(settings, start, start)) >= 1:
            display.console.print(
                f"{name}: no step taken, since earlier runs in {settings.work} have spent this "
                f"budget ({position.steps - start.steps} steps, "
                f"{(position.seconds - start.seconds) / 60:.1f} min): raise --minutes or --steps",
                soft_wrap=True,
                highlight=False,
                markup=False,
            )
        while progress < 1:
            started = time.monotonic()
            # Seeding each step makes a resumed run draw the batches of an unbroken one.
            rng = np.random.default_rng([settings.seed, position.steps, ranks.rank()])
            torch.manual_seed(int(rng.integers(2**62)))
            warmth = (position.steps - warm_from + 1) / _WARM_UP_STEPS
            for group, rate in zip(_groups(trainer), rates, strict=True):
                group["lr"] = rate * min(1, warmth, (1 - progress) / 0.6 + 0.01)
            # A bundle's network is past the phases that only start a new one off.
            age = position.progress(settings, start, Position())
            for term, value in _step(losses, trainer, rng, age, settings).items():
                history[term].append(value)
            position.steps += 1
            position.seconds += ranks.first_ranks(time.monotonic() - started, settings.device)
            progress = position.progress(settings, start, start)
            display.update(bar, completed=progress)
            if position.seconds - saved_at > _SAVE_EVERY_S or progress >= 1:
                if ranks.rank() == 0:
                    _save(name, trainer, settings, position, warm_from)
                means = " ".join(
                    f"{term} {np.mean(values):.4f}" for term, values in history.items()
                )
                line = f"{name}: step {position.steps}, {position.seconds / 60:.1f} min, {means}"
                display.console.print(line, soft_wrap=True, highlight=False)
                history.clear()
                saved_at = position.seconds
        trainer.network.eval()
        with torch.no_grad():
            figures = trainer.finish() if ranks.rank() == 0 else {}
        if figures:
            _save(name, trainer, settings, position, warm_from)
            line = ", ".join(f"{figure} {value:.3f}" for figure, value in figures.items())
            display.console.print(f"{name}: {line}", soft_wrap=True, highlight=False)
    return settings.checkpoint(name)


def _groups(trainer: Trainer) -> list[dict]:
    return [group for optimiser in trainer.optimisers for group in optimiser.param_groups]


def _step(
    measure: nn.Module,
    trainer: Trainer,
    rng: np.random.Generator,
    progress: float,
    settings: TrainSettings,
) -> dict[str, float]:
    # bfloat16 has float32's range, so it needs no loss scaling.
    with torch.autocast(
        torch.device(settings.device).type, torch.bfloat16, settings.mixed_precision
    ):
        losses = measure(rng, progress)
    total = torch.stack([loss.float() for loss in losses.values()]).sum()
    if not total.isfinite():
        raise TrainingError("the loss is not finite; the last checkpoint is intact: lower --rate")
    total.backward()
    for optimiser in trainer.optimisers:
        optimiser.step()
        optimiser.zero_grad()
    return {term: value.item() for term, value in losses.items()}


def _resume(name: str, trainer: Trainer, settings: TrainSettings) -> tuple[Position, int]:
    """The position, and the step at which the optimisers began."""
    state_path, checkpoint = settings.cache(f"{name}.state"), settings.checkpoint(name)
    if not checkpoint.exists():
        settings.inherited(name).unlink(missing_ok=True)
        return Position(), 0
    stored = type(trainer.network).load(checkpoint)
    trainer.adopt(stored)
    position = Position.read(read_notes(checkpoint).get("position", "{}"))
    # The optimisers' state fits only the networks that it was kept for; otherwise they start anew.
    if not state_path.exists() or _shapes(stored) != _shapes(trainer.network):
        return position, position.steps
    state = torch.load(state_path, map_location=settings.device, weights_only=True)
    current = [optimiser.state_dict() for optimiser in trainer.optimisers]
    if list(map(_layout, state["optimisers"])) != list(map(_layout, current)):
        return position, position.steps
    trainer.companions.load_state_dict(state["companions"])
    for optimiser, kept in zip(trainer.optimisers, state["optimisers"], strict=True):
        optimiser.load_state_dict(kept)
    return position, state["warm_from"]


def _layout(optimiser_state: dict[str, Any]) -> list[list[int]]:
    return [group["params"] for group in optimiser_state["param_groups"]]


def _shapes(network: Network) -> list[torch.Size]:
    return [parameter.shape for parameter in network.parameters()]


def _save(
    name: str, trainer: Trainer, settings: TrainSettings, position: Position, warm_from: int
) -> None:
    state = {
        "companions": trainer.companions.state_dict(),
        "optimisers": [optimiser.state_dict() for optimiser in trainer.optimisers],
        "warm_from": warm_from,
    }
    partial = settings.cache(f"{name}.partial")
    torch.save(state, partial)
    partial.replace(settings.cache(f"{name}.state"))
    trainer.network.save(settings.checkpoint(name), {"position": json.dumps(asdict(position))})
    trainer.network.eval()
    with torch.no_grad():
        write_sheet(settings.work / f"{name}.png", trainer.sheet(np.random.default_rng(0)))
    trainer.network.train()
