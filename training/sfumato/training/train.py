"""Trains one network by name."""

from importlib import import_module
from pathlib import Path

import torch

from sfumato.models.catalogue import load_network
from sfumato.models.network import read_notes
from sfumato.runtime.bundle import open_bundle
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


def restore(source: str | None, settings: TrainSettings) -> None:
    """Fill the work folder's missing checkpoints from a bundle, so that training can go on."""
    bundle = open_bundle(source)
    settings.work.mkdir(parents=True, exist_ok=True)
    for name in bundle.manifest.networks:
        if not settings.checkpoint(name).exists():
            shards = bundle.weight_paths(name)
            load_network(*shards).save(settings.checkpoint(name), read_notes(shards[0]))
