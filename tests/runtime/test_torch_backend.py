import numpy as np
import pytest
import torch
from torch import nn

from sfumato.benchmarks.gpu.agreement import compare_pipeline
from sfumato.kernels.tensors import references_only
from sfumato.models.graphs import Parse
from sfumato.models.paper.disennet import FullDisenNet
from sfumato.models.paper.stylegan2 import StyleGan2
from sfumato.pipeline.engine import Engine
from sfumato.runtime.backends import open_backend, torch_gpu
from sfumato.runtime.bundle import open_bundle
from sfumato.runtime.gpu import buckets
from sfumato.runtime.parity import TOLERANCE, Reference, relative_error
from tests.runtime.doubles import machine
from tests.runtime.doubles.torch_cuda import pose_as_gpu


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, torch's threads spend most of these small operations waiting."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def gpu(monkeypatch):
    machine.small_buckets(monkeypatch)
    return pose_as_gpu(monkeypatch)


def test_without_a_gpu_it_gives_the_cpu_back_ends_picture(fp32_engine, portraits, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with Engine(backend="torch") as eager:
        assert eager.info.backend == "torch"
        assert max(c.error for c in compare_pipeline(eager, fp32_engine, portraits[0])) < 1.5


@pytest.mark.parametrize("name", ["cpu", "torch"])
def test_on_the_cpu_too_no_input_that_is_not_finite_goes_unnoticed(name, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    bundle = machine.only("disennet")
    backend, sound = open_backend(name, bundle), Reference(bundle).probe("disennet").inputs
    for number, key in enumerate(sound):
        spoilt = sound[key].copy()
        spoilt[0].flat[0] = (np.nan, -np.inf)[number % 2]
        change = backend.run("disennet", sound | {key: spoilt})["change"]
        assert np.isfinite(change).tolist() == [False, True], key


@pytest.mark.slow
def test_every_graph_holds_in_fp16_and_none_is_captured_while_serving(
    gpu, engine, portraits, monkeypatch
):
    monkeypatch.setattr(buckets, "BATCHES", (1,))
    with Engine(backend="torch") as captured:
        assert {parity.precision for parity in captured.backend.parity.values()} == {"fp16"}
        assert gpu.captures == len(open_bundle().manifest.graphs)
        assert "modulate_float16" in gpu.launched
        assert not machine.failures(compare_pipeline(captured, engine, portraits[0]))
        assert gpu.captures == len(open_bundle().manifest.graphs)


def test_a_graph_that_fails_in_fp16_runs_in_fp32_with_a_warning(gpu, monkeypatch, caplog):
    def overflow(self, crop, forward=Parse.forward):
        return forward(self, crop * (1e9 if torch.is_autocast_enabled("cpu") else 1))

    monkeypatch.setattr(Parse, "forward", overflow)
    backend = open_backend("torch", machine.only("parser"))
    assert backend.parity["parser"].precision == "fp32"
    assert "the parser runs in fp32 at 1, because in fp16 it differs" in caplog.text


def test_the_baseline_captures_nothing_and_fuses_nothing(gpu):
    backend = torch_gpu.open_gpu(machine.only("disennet"), torch_gpu.EagerRunner)
    assert backend.parity["disennet"].error < 1e-3
    assert not gpu.captures and "modulate_float32" not in gpu.launched


@pytest.mark.parametrize("kind", ["generator", "disennet", "encoder"])
@torch.no_grad()
def test_the_papers_networks_hold_in_fp16(gpu, kind):
    torch.manual_seed(0)
    if kind == "generator":
        network = StyleGan2((16, 16, 8), depth=1)
        inputs = [30 * torch.randn(1, network.style_count, 512)]
    elif kind == "disennet":
        network, crop = FullDisenNet(16, 2).eval(), torch.rand(1, 3, 256, 256)
        network.blocks = network.blocks[:4]
        inputs = [torch.randn(1, 16), crop, None, network.attributes(crop)[:4]]
    else:
        layers = nn.Conv2d(3, 8, 3), nn.PReLU(8), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(8, 4)
        network, inputs = nn.Sequential(*layers), [torch.rand(1, 3, 3, 3)]
    with references_only():
        wanted = network.eval()(*inputs)
    with gpu, torch.autocast("cpu", torch.float16):
        found = network(*inputs)
    assert relative_error(found.float().numpy(), wanted.numpy()) < TOLERANCE
    assert kind == "encoder" or "float16" in {name[-7:] for name in gpu.launched}
