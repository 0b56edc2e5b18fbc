"""Trains one network by name."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from sfumato.models.catalogue import load_network
from sfumato.models.network import Network, read_notes
from sfumato.runtime.bundle import open_bundle
from sfumato.training import ranks
from sfumato.training.finding.detector import DetectorTrainer
from sfumato.training.finding.verifier import VerifierTrainer
from sfumato.training.gender.classifiers import ClassifiersTrainer
from sfumato.training.gender.san import SanTrainer
from sfumato.training.importers.checkpoints import read_arcface, read_stylegan2
from sfumato.training.loop import Trainer, run
from sfumato.training.paper.disennet import PaperDisenNetTrainer
from sfumato.training.paper.mapper import PaperMapperTrainer
from sfumato.training.paper.san import PaperSanTrainer
from sfumato.training.settings import TrainingError, TrainSettings
from sfumato.training.trainers.disennet import DisenNetTrainer
from sfumato.training.trainers.encoder import EncoderTrainer, SecondEncoderTrainer
from sfumato.training.trainers.generator import GeneratorTrainer
from sfumato.training.trainers.mapper import MapperTrainer
from sfumato.training.trainers.mesh import fit_mesh
from sfumato.training.trainers.parser import ParserTrainer
from sfumato.training.trainers.space import fit_space
from sfumato.training.trainers.traits import fit_traits
from sfumato.training.trainers.youth import fit_youth

_Make = Callable[[TrainSettings], Trainer]
_FINDERS: dict[str, _Make] = {"detector": DetectorTrainer, "verifier": VerifierTrainer}
_FITTED = {"mesh": fit_mesh, "space": fit_space, "youth": fit_youth, "traits": fit_traits}
_HALVED = (*_FINDERS, "encoder2")
_BOTH: dict[str, _Make] = _FINDERS | {
    "parser": ParserTrainer,
    "classifiers": ClassifiersTrainer,
}
_TRAINERS: dict[str, dict[str, _Make]] = {
    "compact": _BOTH
    | {
        "encoder": EncoderTrainer,
        "encoder2": SecondEncoderTrainer,
        "generator": GeneratorTrainer,
        "mapper": MapperTrainer,
        "disennet": DisenNetTrainer,
        "san": SanTrainer,
    },
    "paper": _BOTH
    | {"mapper": PaperMapperTrainer, "disennet": PaperDisenNetTrainer, "san": PaperSanTrainer},
}
# The paper takes these two pretrained and leaves them as they are.
_IMPORTERS: dict[str, Callable[[Path], Network]] = {
    "encoder": read_arcface,
    "generator": read_stylegan2,
}


def train(network: str, settings: TrainSettings) -> Path:
    """Train or resume `network`, and return its checkpoint."""
    if settings.profile not in _TRAINERS:
        raise TrainingError(f"unknown profile {settings.profile!r}: choose compact or paper")
    if network not in (known := [*_TRAINERS["compact"], *_FITTED]):
        raise TrainingError(f"unknown network {network!r}: choose from {', '.join(known)}")
    if settings.profile == "paper" and network in ("encoder2", *_FITTED.keys() - {"mesh"}):
        raise TrainingError(f"the paper profile has no {network}")
    settings.work.mkdir(parents=True, exist_ok=True)
    if network in _FITTED:
        return _FITTED[network](settings)
    make = _TRAINERS[settings.profile].get(network)
    if make is None:
        if settings.weights is None:
            raise TrainingError(f"the paper profile's {network} is pretrained: pass --weights")
        _IMPORTERS[network](settings.weights).save(settings.checkpoint(network))
        return settings.checkpoint(network)
    if settings.weights is not None:
        raise TrainingError("--weights is only for the paper profile's encoder and generator")
    if settings.mixed_precision and settings.profile != "paper" and network not in _HALVED:
        raise TrainingError(
            f"--mixed-precision is only for the paper profile, and for {', '.join(_HALVED)}"
        )
    torch.manual_seed(settings.seed)
    torch.set_flush_denormal(True)
    try:
        with ranks.joined(settings.device) as device:
            settings = replace(settings, device=device)
            with ranks.first_rank_first():
                trainer = make(settings)
            return run(network, trainer, settings)
    finally:
        torch.set_flush_denormal(False)  # It changes all of this thread's arithmetic.


def restore(source: str | None, settings: TrainSettings) -> None:
    """Fill the work folder's missing checkpoints from a bundle, so that training can go on."""
    bundle = open_bundle(source, as_stored=True)
    settings.work.mkdir(parents=True, exist_ok=True)
    same = bundle.manifest.profile == settings.profile
    for name in bundle.manifest.networks:
        if (same or name in (*_FINDERS, "mesh")) and not settings.checkpoint(name).exists():
            shards = bundle.weight_paths(name)
            notes = read_notes(shards[0])
            settings.inherited(name).write_text(notes.get("position", "{}"))
            load_network(*shards).save(settings.checkpoint(name), notes)
