import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import signal

from sfumato.benchmarks.gpu.network_kernels import compare_network_kernels
from sfumato.kernels.bias_act import bias_act
from sfumato.kernels.tensors import references_only
from sfumato.kernels.upfirdn import upfirdn
from tests.runtime.doubles.machine import failures
from tests.runtime.doubles.torch_cuda import pose_as_gpu


def test_the_host_build_matches_the_references(monkeypatch):
    gpu = pose_as_gpu(monkeypatch)
    assert not failures(compare_network_kernels("cpu"))
    assert set(gpu.launched) == {
        f"{kernel}_float{bits}"
        for kernel in ("moments", "modulate", "bias_act", "upfirdn")
        for bits in (16, 32)
    }


def test_gradients_and_the_baseline_use_the_reference(monkeypatch):
    gpu = pose_as_gpu(monkeypatch)
    bias = torch.zeros(2, requires_grad=True)
    bias_act(torch.tensor([[1.0, -1.0]]), bias, 0.25, 2).sum().backward()
    with torch.no_grad(), references_only():
        bias_act(torch.ones(1, 2), bias)
    assert bias.grad.tolist() == [2, 0.5] and not gpu.launched


@pytest.mark.parametrize(("up", "down"), [(1, 1), (2, 1), (3, 2)])
def test_the_upfirdn_reference_is_scipys(up, down):
    x, rows, columns = torch.randn(5, 7), torch.randn(4), torch.randn(4)
    wanted = signal.upfirdn(columns, signal.upfirdn(rows, x, up, down, axis=0), up, down, axis=1)
    found = upfirdn(x[None, None], torch.outer(rows, columns), up, down, (3, 4 - up))
    np.testing.assert_allclose(found[0, 0], wanted, atol=1e-4)


def test_the_pipeline_and_the_gpu_back_end_load_no_torch():
    script = (
        "import sys, sfumato.pipeline.engine, sfumato.runtime.backends.gpu as gpu;"
        "sfumato.pipeline.engine.Engine().close(); sys.exit('torch' in sys.modules)"
    )
    no_driver = "import sfumato.kernels.driver as d; d.LIBRARY = 'libabsent.so';"
    assert subprocess.run([sys.executable, "-c", no_driver + script]).returncode == 0
