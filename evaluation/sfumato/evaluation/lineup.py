"""The paper's eight-way line-up, played by a general vision model as a proxy for people."""

from typing import Any

import cv2
import numpy as np

from sfumato.evaluation.dataset import Dataset
from sfumato.evaluation.judges import Judge
from sfumato.evaluation.onnx_models import RANGES
from sfumato.evaluation.readings import Readings
from sfumato.evaluation.verification import interval, resampled_people
from sfumato.evaluation.views import View
from sfumato.pipeline.errors import InputError

CANDIDATES = 8
_PROBES = ("unprotected", "mirrored", "virtual", "protected")


def open_observer(model: str, threads: int | None = None) -> Judge:
    """A DINOv2 model, from a Hugging Face repo id or a folder."""
    try:
        import torch
        from transformers import Dinov2Model
    except ImportError:
        raise InputError(
            "the line-up needs more packages: pip install torch transformers"
        ) from None
    if threads:
        torch.set_num_threads(threads)
    network = Dinov2Model.from_pretrained(model, use_safetensors=True)
    mean, spread = RANGES["imagenet"]

    @torch.inference_mode()
    def embed(view: View) -> np.ndarray:
        pixels = (
            cv2.resize(view.portrait, (224, 224), interpolation=cv2.INTER_AREA) - mean
        ) / spread
        return network(torch.tensor(pixels).float().permute(2, 0, 1)[None]).pooler_output[0].numpy()

    return Judge(model, embed, _PROBES)


def pick_rates(scores: np.ndarray, people: np.ndarray, mates: np.ndarray) -> np.ndarray:
    """For each (probe, mate), the share of all possible line-ups in which the mate scores best.

    The other candidates are drawn from the first usable photo of each other person. NaN where
    the pair has no score, or there are too few people.
    """
    usable = np.flatnonzero(np.isfinite(scores).any(0))
    gallery = usable[np.unique(people[usable], return_index=True)[1]]
    if len(gallery) < CANDIDATES:
        return np.full(len(mates), np.nan)
    probes, own = mates[:, 0], scores[mates[:, 0], mates[:, 1]]
    strangers = people[probes, None] != people[gallery]
    beaten = (strangers & (scores[np.ix_(probes, gallery)] < own[:, None])).sum(1, keepdims=True)
    drawn = np.arange(CANDIDATES - 1)
    rates = (np.maximum(beaten - drawn, 0) / (len(gallery) - 1 - drawn)).prod(1)
    return np.where(np.isfinite(own), rates, np.nan)


def play(observer: Judge, readings: Readings, dataset: Dataset) -> dict[str, Any]:
    """Accuracy for each kind of probe. A face that is masked is left out, not counted as hidden."""
    mates = np.concatenate([dataset.mates, dataset.mates[:, ::-1]])
    candidates = readings.of(observer, "unprotected")
    probes = {}
    for variant in _PROBES:
        scores = observer.scores(readings.of(observer, variant), candidates)
        rates = pick_rates(scores, dataset.people, mates)
        known = np.isfinite(rates)
        if known.any():
            weights = (counts[mates[known, 0]] for counts in resampled_people(dataset.people))
            probes[variant] = {
                "trials": int(known.sum()),
                "accuracy": float(rates[known].mean()),
                "interval": interval([w @ rates[known] / w.sum() for w in weights if w.any()]),
            }
    return {"model": observer.name, "chance": 1 / CANDIDATES, "probes": probes}
