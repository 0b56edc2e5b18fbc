"""Fits the score by which looks that are children are drawn again. It takes no steps."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sfumato.models.mapper import TRUNCATION
from sfumato.models.youth import Youth
from sfumato.pipeline.track.looks import look_noise
from sfumato.training.generated import load_generator
from sfumato.training.ridge import Ridge
from sfumato.training.settings import TrainSettings

# Model-labelled, from pictures of the first looks by number. The labels hold for any generator
# that has MobileStyleGAN's published mapping network. All the other looks are adults.
_LOOKS = 768
_CHILDREN = """
1 3 14 17 33 38 41 44 53 63 66 72 86 89 93 94 100 106 109 115 127 130 134 135 165 177 180 197 201
219 226 230 244 256 257 261 274 275 283 286 312 317 330 334 343 349 350 351 362 365 371 372 379 381
384 387 416 443 449 468 469 472 476 504 505 516 518 521 522 524 531 535 542 550 571 574 587 601 611
621 626 642 648 664 705 721 722 730 731 733 735 736 738 756 758 767
"""
_TEENAGERS = """
2 46 59 83 84 118 131 133 136 179 181 203 204 213 222 249 251 270 276 295 299 304 316 339 393 394
407 410 422 425 467 477 488 501 509 511 519 533 534 547 551 581 593 612 624 636 663 665 677 684 689
706 719 729 752 755 766
"""
_SHRINK, _THRESHOLD = 1.0, 0.35


def marked(numbers: str) -> Tensor:
    """For each labelled look, 1 if it is among these and otherwise 0."""
    marks = torch.zeros(_LOOKS)
    marks[list(map(int, numbers.split()))] = 1
    return marks


def labelled_looks() -> tuple[Tensor, Tensor]:
    """Their noise, and 1 for a child, 0.5 for a teenager or 0."""
    labels = marked(_CHILDREN) + 0.5 * marked(_TEENAGERS)
    return torch.tensor(np.array([look_noise(b"%d" % n) for n in range(_LOOKS)])), labels


@torch.no_grad()
def fit_youth(settings: TrainSettings) -> Path:
    looks, labels = labelled_looks()
    styles = load_generator(settings).cpu().style(looks, TRUNCATION)
    weights = Ridge(styles - styles.mean(0), _SHRINK).fit(labels - labels.mean())
    youth = Youth()
    youth.score.weight.copy_(weights)
    youth.score.bias.copy_(labels.mean() - styles.mean(0) @ weights - _THRESHOLD)
    youth.save(checkpoint := settings.checkpoint("youth"))
    return checkpoint
