from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sfumato.evaluation.make_judge import LinearJudge


class Colours(torch.nn.Module):
    """A backbone whose features are the pixels, as a map or as tokens."""

    def __init__(self, model_type):
        super().__init__()
        self.config = SimpleNamespace(model_type=model_type)

    def forward(self, face):
        as_map = self.config.model_type == "resnet"
        return SimpleNamespace(last_hidden_state=face if as_map else face.flatten(2).mT)


def faces(seed, count=60):
    male = np.arange(count) % 2 == 1
    pixels = np.random.default_rng(seed).integers(0, 150, (count, 8, 8, 3), np.uint8)
    pixels[male, ..., 0] += 100
    return pixels, male


@pytest.mark.parametrize("model_type", ["resnet", "dinov2"])
def test_a_fitted_judge_gives_men_positive_logits_on_new_faces(model_type):
    judge = LinearJudge(Colours(model_type))
    pixels, male = faces(1)
    with torch.no_grad():
        judge.fit(*faces(0))
        logits = judge(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1)
    assert np.array_equal(logits[:, 0] > 0, male)
