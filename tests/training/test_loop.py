from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from sfumato.models.network import Network, read_notes
from sfumato.training import losses
from sfumato.training.loop import Position, Trainer, run
from sfumato.training.ridge import Ridge
from sfumato.training.settings import TrainingError, TrainSettings
from sfumato.training.soap import Soap


class Line(Network):
    def __init__(self):
        super().__init__()
        self.fit = torch.nn.Linear(8, 4)


class LineTrainer(Trainer):
    """Least squares on badly scaled, correlated inputs."""

    def __init__(self, stop_at=2.0, poison=0.0, optimiser=Soap):
        torch.manual_seed(0)
        self.network, self.stop_at, self.poison = Line(), stop_at, poison
        self.mix = torch.logspace(0, -2, 8)[:, None] * torch.linalg.qr(torch.randn(8, 8)).Q
        self.optimisers = [optimiser(self.network.parameters(), 0.1)]

    def losses(self, rng, progress):
        if progress >= self.stop_at:
            raise KeyboardInterrupt
        x = (torch.randn(32, 8) + rng.normal()) @ self.mix
        return {"fit": F.mse_loss(self.network.fit(x), 3 * x[:, :4]) + self.poison}

    def sheet(self, rng):
        return [torch.zeros(2, 3, 8, 8)]


def trained(settings, trainer):
    settings.work.mkdir(exist_ok=True)
    return Line.load(run("line", trainer, settings)).fit.weight


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    settings = TrainSettings(work=tmp_path / "whole", steps=30)
    whole = trained(settings, LineTrainer())
    assert (settings.work / "line.png").exists()
    assert not torch.equal(
        whole, trained(replace(settings, work=tmp_path / "other", seed=1), LineTrainer())
    )
    monkeypatch.setattr("sfumato.training.loop._SAVE_EVERY_S", 0)
    broken = replace(settings, work=tmp_path / "broken")
    with pytest.raises(KeyboardInterrupt):
        trained(broken, LineTrainer(stop_at=0.5))
    torch.testing.assert_close(trained(broken, LineTrainer()), whole)


def test_a_loss_that_is_not_finite_keeps_the_checkpoint(tmp_path):
    settings = TrainSettings(work=tmp_path, steps=2)
    before = trained(settings, LineTrainer())
    with pytest.raises(TrainingError, match="not finite"):
        trained(replace(settings, steps=4), LineTrainer(poison=float("nan")))
    assert torch.equal(Line.load(settings.checkpoint("line")).fit.weight, before)


def test_soap_beats_adam_on_correlated_inputs(tmp_path):
    errors = []
    for optimiser in (Soap, torch.optim.Adam):
        weight = trained(
            TrainSettings(work=tmp_path / optimiser.__name__, steps=300),
            LineTrainer(optimiser=optimiser),
        )
        errors.append((weight - 3 * torch.eye(4, 8)).norm())
    assert errors[0] < 0.8 * errors[1]


def test_hard_example_mining_ignores_easy_pixels():
    labels = torch.zeros(1, 4, 4, dtype=torch.long)
    logits = torch.zeros(1, 2, 4, 4)
    logits[:, 0, 1:] = 9
    assert losses.ohem_cross_entropy(logits, labels).item() == pytest.approx(0.6931, abs=1e-3)


def test_each_adversarial_term_trains_only_its_own_player():
    from sfumato.models.discriminator import MultiScaleDiscriminator

    judge, fake = MultiScaleDiscriminator(), torch.rand(2, 3, 64, 64, requires_grad=True)
    terms = losses.adversarial(judge, fake, torch.rand(2, 3, 64, 64))
    players = [fake, next(judge.parameters())]
    reached = {
        name: [g is not None for g in torch.autograd.grad(term, players, allow_unused=True)]
        for name, term in terms.items()
    }
    assert reached == {"adversarial": [True, False], "discriminator": [False, True]}


def test_a_spent_budget_is_reported(tmp_path, capsys):
    settings = TrainSettings(work=tmp_path, steps=2)
    before = trained(settings, LineTrainer())
    assert "no step taken" not in capsys.readouterr().err
    assert torch.equal(trained(settings, LineTrainer()), before)
    assert "raise --minutes or --steps" in capsys.readouterr().err


def test_a_bundles_training_is_outside_the_budget_but_counts_as_age(work):
    stored = read_notes(work / "parser.safetensors")["position"]
    Line().save(work / "parser.safetensors", {"position": stored})
    shipped = Position.read(stored)
    trainer, ages = LineTrainer(), []
    losses = trainer.losses
    trainer.losses = lambda rng, age: ages.append(age) or losses(rng, age)
    path = run("parser", trainer, TrainSettings(work=work, minutes=0.001))
    position = Position.read(read_notes(path)["position"])
    assert position.seconds >= shipped.seconds + 0.06 > 60
    assert position.steps == shipped.steps + len(ages) and min(ages) > 0.99


@pytest.mark.parametrize("shape", [(30, 5), (5, 30)])
def test_ridge_equals_its_definition_and_leaves_each_row_out(shape):
    features, targets = torch.randn(shape).double(), torch.randn(shape[0]).double()
    penalty = 0.3 * len(features) * features.square().mean() * torch.eye(shape[1])

    def weights(x, y):
        return torch.linalg.solve(x.T @ x + penalty, x.T @ y)

    ridge = Ridge(features, 0.3)
    torch.testing.assert_close(ridge.fit(targets), weights(features, targets))
    torch.testing.assert_close(
        ridge.left_out(targets)[0], features[0] @ weights(features[1:], targets[1:])
    )


def test_a_new_network_does_not_make_up_the_steps_of_the_one_that_it_replaced(tmp_path):
    settings = TrainSettings(work=tmp_path, steps=3)
    settings.inherited("line").write_text('{"steps": 200, "seconds": 1}')
    trained(settings, LineTrainer())
    assert Position.read(read_notes(settings.checkpoint("line"))["position"]).steps == 3
