"""Fits the linear maps by which a look is chosen. It takes no steps."""

from pathlib import Path

import numpy as np
import torch
from rich.progress import track
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.disennet import matcher_view
from sfumato.models.encoder import IdentityEncoder
from sfumato.models.generator import LATENT_SIZE
from sfumato.models.mapper import TRUNCATION, Mapper
from sfumato.models.parser import Parser
from sfumato.models.traits import Traits, lightness, skin_and_hair
from sfumato.pipeline.geometry import matcher_transform
from sfumato.runtime.alignment import MATCHER_SIZE
from sfumato.training.gender.groups import Groups
from sfumato.training.gender.probes import fit_estimator
from sfumato.training.generated import cached, draw, fingerprint, load_generator
from sfumato.training.photos import Photos
from sfumato.training.pictures import to_batch
from sfumato.training.ridge import Ridge
from sfumato.training.settings import TrainingError, TrainSettings
from sfumato.training.trainers.youth import labelled_looks, marked
from sfumato.training.virtual import read_layouts

# Model-labelled, as the ages are and on the same looks, apart from the children.
_GLASSES = """
5 171 193 239 328 361 385 388 402 420 421 437 454 456 485 487 494 609 632 644 649 663 674 691 708
761 765
"""
_HATS_AND_SHUT_EYES = "60 88 110 116 206 374 386 652"
_DARK = "29 55 82 101 122 153 161 169 203 231 264 288 355 356 440 593 629 639 762"
_BROWN = """
61 90 95 112 133 145 215 285 302 318 366 370 407 419 467 484 511 562 586 619 630 657 680 708 720
"""
# The share of all looks that each flaw drops. A linear map finds a rare flaw only roughly.
_DROPPED = {
    "young": 0.22,
    "glasses": 0.17,
    "hat or shut eyes": 0.03,
    "burnt out": 0.1,
    "washed out": 0.1,
    "harsh": 0.15,
    "purple": 0.1,
    "ruddy": 0.08,
    "orange": 0.08,
    "murky": 0.08,
    "grey": 0.05,
}
# From and to. In tone, where dark skin is 1 above light; in gender and age, in standard deviations.
_SHIFTS = (-0.15, 1.7), (-0.9, 0.9), (-0.3, 1.3)
_GENDER_SPREAD = 1.8  # Of the looks' logits. A layout and an identity can sway all but the surest.
_HELD = "glasses", "orange"  # They would come with age, and with dark skin.


def _regress(features: Tensor, targets: Tensor, shrink: float, into: nn.Linear) -> None:
    mean = features.mean(0)
    weights = Ridge(features - mean, shrink).fit(targets - targets.mean(0))
    into.weight.copy_(weights.T)
    into.bias.copy_(targets.mean(0) - mean @ weights)


def _fit_faces(settings: TrainSettings, encoder: IdentityEncoder) -> Traits:
    """Gender and age from the encoder's middle, on labelled photos."""
    groups = Groups(settings, photos := Photos(settings))
    aged = np.random.default_rng(settings.seed).permutation(np.flatnonzero(groups.years >= 0))
    chosen = aged[: settings.samples or 3000]
    if len(set(groups.male[chosen])) < 2:
        raise TrainingError("traits need women and men with an 'age' in a labels.csv")
    features = []
    for batch in track(np.array_split(groups.indices[chosen], -(-len(chosen) // 8)), "reading"):
        views = [
            photos.warp(i, matcher_transform(photos.landmarks_xy[i]), MATCHER_SIZE) for i in batch
        ]
        features.append(encoder.middle(to_batch(views)))
    middles, years = torch.cat(features), torch.tensor(groups.years[chosen]).float()
    traits = Traits(middles.shape[1], len(_DROPPED))
    _regress(middles, years[:, None].expand(-1, 2), 1.0, traits.from_middle)
    gender = fit_estimator(middles, torch.tensor(groups.male[chosen]))
    traits.from_middle.weight[0], traits.from_middle.bias[0] = gender[:2]
    return traits


def _colour_flaws(crop: Tensor, logits: Tensor) -> dict[str, Tensor]:
    """Higher is worse. `crop` is the parser's input."""
    skin, light = skin_and_hair(logits)[0], lightness(crop)
    red, green, blue = ((F.avg_pool2d(crop, 2) + 1) * skin).sum((2, 3)).log().T
    face = light[:, 0, 26:52, 20:44].flatten(1)
    return {
        "burnt out": face.quantile(0.9, 1),
        "washed out": face.quantile(0.03, 1) / face.median(1).values,
        "harsh": -face.quantile(0.15, 1) / face.quantile(0.85, 1),
        "purple": (blue - green) / (red - green).clamp_min(0.1),
        "ruddy": red - green,
        "orange": red - blue,
        "grey": blue - red,
        "murky": -face.quantile(0.9, 1),
    }


def _drawn(settings: TrainSettings, parser: Parser, styles: Tensor) -> np.ndarray:
    """As in service, in the mean face's layout."""
    generator, mapper = load_generator(settings).cpu(), Mapper.load(settings.trained("mapper"))
    mean = generator.mean_style[None]
    layout = read_layouts(parser, draw(generator, mean, mean), "cpu")[0].float()
    coarse = mapper(layout.expand(len(styles), -1, -1, -1), torch.zeros(len(styles), 2), styles)
    name = fingerprint(*map(settings.trained, ("generator", "parser", "mapper")))
    path = settings.cache(f"labelled-{name}-{len(styles)}.npy")
    return cached(path, lambda: draw(generator, coarse, styles))


def _fit_spans(traits: Traits, styles: Tensor, tones: Tensor) -> None:
    """How styles differ with each of the three while the other two, and `_HELD`, stay the same."""
    male, age = traits.from_style(styles).T[:2]
    held = traits.flaws(styles).T[[list(_DROPPED).index(name) for name in _HELD]]
    causes = torch.stack([tones, male / (male.std() + 1e-9), age / (age.std() + 1e-9), *held], 1)
    held_tint, free_tint = (
        Ridge(some - some.mean(0), 1e-3).fit(styles - styles.mean(0))[: len(_SHIFTS)]
        for some in (causes, causes[:, :-1])
    )
    ways = (held_tint + free_tint) / 2  # Dark skin comes out blue by one, and orange by the other.
    start, end = torch.tensor(_SHIFTS).T
    traits.origin.copy_(start @ ways)
    traits.spans.copy_((end - start)[:, None] * ways)


@torch.no_grad()
def fit_traits(settings: TrainSettings) -> Path:
    encoder = IdentityEncoder.load(settings.trained("encoder"))
    parser = Parser.load(settings.trained("parser"))
    traits = _fit_faces(settings, encoder)

    looks, young = labelled_looks()
    styles = load_generator(settings).cpu().style(looks, TRUNCATION)
    grown = young < 1
    drawn = styles[: settings.samples]
    faces, scores, colours = _drawn(settings, parser, drawn), [], []
    for start in range(0, len(faces), 16):
        batch = to_batch(faces[start : start + 16])
        crop = F.avg_pool2d(batch, 2)
        logits = parser(crop)[0]
        scores.append(traits.scores(encoder.middle(matcher_view(batch)), crop, logits))
        colours.append(_colour_flaws(crop, logits))
    read = torch.cat(scores)
    # FFHQ has about as many men as women, but the mean layout's long hair makes most read as women.
    read[:, 0] = _GENDER_SPREAD * (read[:, 0] - read[:, 0].mean()) / read[:, 0].std()
    _regress(drawn, read, 0.1, traits.from_style)

    # Each flaw's styles, how far they have it, and how hard to shrink the fit.
    known = {name: (drawn, torch.cat([c[name] for c in colours]), 0.1) for name in colours[0]}
    known["young"] = styles, young, 1.0
    known["glasses"] = styles[grown], marked(_GLASSES)[grown], 1.0
    known["hat or shut eyes"] = styles[grown], marked(_HATS_AND_SHUT_EYES)[grown], 1.0
    for row, (name, share) in enumerate(_DROPPED.items()):
        examples, levels, shrink = known[name]
        _regress(examples, levels[:, None], shrink, flaw := nn.Linear(LATENT_SIZE, 1))
        found = flaw(styles)
        spread = found.std() + 1e-9
        traits.flaws.weight[row] = flaw.weight[0] / spread
        traits.flaws.bias[row] = (flaw.bias[0] - found.quantile(1 - share)) / spread
    _fit_spans(traits, styles[grown], (marked(_DARK) + 0.5 * marked(_BROWN))[grown])
    traits.save(checkpoint := settings.checkpoint("traits"))
    return checkpoint
