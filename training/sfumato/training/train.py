"""Trains one network by name."""

from importlib import import_module
from pathlib import Path

import torch

from sfumato.training.loop import run
from sfumato.training.settings import TrainingError, TrainSettings

_TRAINERS = {
    "detector": "DetectorTrainer",
    "encoder": "EncoderTrainer",
    "generator": "GeneratorTrainer",
    "parser": "ParserTrainer",
    "mapper": "MapperTrainer",
    "disennet": "DisenNetTrainer",
}


def train(network: str, settings: TrainSettings) -> Path:
    """Train or resume `network`, and return its checkpoint."""
    if network not in _TRAINERS:
        raise TrainingError(f"unknown network {network!r}: choose from {', '.join(_TRAINERS)}")
    settings.work.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(settings.seed)
    torch.set_flush_denormal(True)
    trainer = getattr(import_module(f"sfumato.training.trainers.{network}"), _TRAINERS[network])
    return run(network, trainer(settings), settings)
