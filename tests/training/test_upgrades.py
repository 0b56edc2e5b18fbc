"""Checkpoints and optimiser state from before a network gained a part still open and train on."""

from dataclasses import replace

import pytest
import torch

from sfumato.models.disennet import DisenNet
from sfumato.models.mapper import Mapper
from sfumato.training.settings import TrainSettings
from sfumato.training.soap import Soap
from sfumato.training.train import train
from tests.training.test_loop import LineTrainer, trained


def store_without(setting, network, path):
    torch.manual_seed(0)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.05)
    del network.config[setting]
    network.save(path)
    return type(network).load(path)


@pytest.fixture
def frozen(work, photos):
    return TrainSettings(work=work, data=(photos,), steps=1, batch=4, samples=6, rate=1e-9)


@pytest.mark.slow
def test_a_coarse_disennet_becomes_a_fine_one_that_paints_alike(frozen):
    coarse = store_without("fine", DisenNet(), frozen.checkpoint("disennet"))
    fine = DisenNet.load(train("disennet", frozen))
    assert fine.config["fine"] and not coarse.config["fine"]
    crop = torch.nn.functional.interpolate(torch.rand(1, 3, 8, 8), 256, mode="bilinear")
    assert fine.config["overdrive"] > coarse.config["overdrive"] == 1
    fine.config["overdrive"] = 1
    assert fine.second_size and not coarse.second_size
    identity, own = torch.randn(2, 1, coarse.config["embedding_size"] + fine.second_size)
    before, after = (net(identity, crop, own, net.attributes(crop)) for net in (coarse, fine))
    assert (after - before).abs().mean() < 0.2 * (before - crop).abs().mean()


@pytest.mark.slow
def test_an_exact_mapper_becomes_a_tempered_one(frozen):
    exact = store_without("tempered", Mapper(), frozen.checkpoint("mapper"))
    tempered = Mapper.load(train("mapper", frozen))
    torch.testing.assert_close(tempered.outline[-1].weight, exact.outline[-1].weight)
    layout, look = torch.zeros(3, exact.config["classes"], 64, 64), tempered.mean_style
    assert look.any()

    def last_turn_to_first(mapper):
        styles = mapper(layout, torch.tensor([[0.0, 0], [40, 0], [80, 0]]), look)
        first, last = styles.diff(dim=0).norm(dim=1)
        return (last / first).item()

    assert last_turn_to_first(exact) == pytest.approx(1, abs=1e-3)
    assert last_turn_to_first(tempered) < 0.2


def test_a_run_goes_on_when_its_trainer_gains_a_companion(tmp_path):
    settings = TrainSettings(work=tmp_path, steps=200)
    before = trained(settings, LineTrainer())
    trainer = LineTrainer()
    trainer.companions = torch.nn.Linear(1, 1)
    trainer.optimisers.append(Soap(trainer.companions.parameters(), 0.1))
    after = trained(replace(settings, steps=202), trainer)
    assert 0 < (after - before).norm() < 0.01 * before.norm()
