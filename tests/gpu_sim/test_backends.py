"""The GPU back ends over the stand-in driver. This proves nothing about a real GPU."""

import ctypes
from itertools import pairwise

import cv2
import numpy as np
import pytest
import tensorrt
from onnx import TensorProto, helper

from sfumato.benchmarks.gpu.agreement import compare_graphs, compare_pipeline
from sfumato.pipeline import Stream
from sfumato.pipeline.engine import Engine
from sfumato.pipeline.job import Job
from sfumato.pipeline.options import Options, Output
from sfumato.pipeline.results import Reason, Status
from sfumato.runtime.backends import cuda, open_backend
from sfumato.runtime.backends.cuda import PROVIDER
from sfumato.runtime.bundle import open_bundle
from sfumato.runtime.errors import BackendError
from sfumato.runtime.gpu import buckets
from sfumato.runtime.gpu.buckets import Bucket
from sfumato.runtime.gpu.networks import Binding
from sfumato.runtime.gpu.pycuda_device import PycudaDevice
from sfumato.runtime.sessions import onnxruntime
from tests.gpu_sim.provider import Session
from tests.runtime.doubles import machine

FRAME = Options(output=Output.FRAME, key="k", subject_id="s")


def test_the_real_cuda_provider_takes_every_node_of_every_graph(monkeypatch):
    """A node left on the CPU would cost a synchronisation in each run."""

    def recording(model, options, providers, **more):
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        session = Session(model, options, providers, **more)
        if session.get_providers()[0] == PROVIDER:
            takers.append({part.ep_name for part in session.get_provider_graph_assignment_info()})
        return session

    takers, bundle = [], open_bundle()
    monkeypatch.setattr(onnxruntime, "InferenceSession", recording)
    monkeypatch.setattr(buckets, "BATCHES", (1,))
    backend = open_backend("cuda", bundle)
    backend.close()
    assert len(takers) > len(bundle.manifest.graphs) and set().union(*takers) == {PROVIDER}
    assert {parity.precision for parity in backend.parity.values()} == {"fp16"}


def test_cuda_sessions_share_their_memory_and_need_no_more_on_a_second_run(monkeypatch):
    """The real provider runs here, with kernels that do nothing. Only its allocations are real."""
    allocated = ctypes.c_size_t.in_dll(ctypes.CDLL("libcudart.so.13"), "standin_allocated_bytes")
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session.__base__)
    size, device = 2**24, PycudaDevice()
    chain = [helper.make_node("Softmax", [a], [b]) for a, b in pairwise("xabcy")]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, size]) for name in "xy")
    graph = helper.make_graph(chain, "chain", [x], [y])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
    monkeypatch.setattr(cuda, "load_graph", lambda *_: model)
    with device.owned("the test"):
        runner = cuda.SessionRunner(open_bundle(), device)
        binding = Binding(*({name: device.empty((1, size))} for name in "xy"))
        runner.prepare("chain", Bucket(1), binding, "fp32")()
        before = allocated.value
        for run in [runner.prepare("chain", Bucket(1), binding, "fp32") for _ in range(8)] * 2:
            run()
    assert allocated.value == before > 4 * size


def test_cuda_never_settles_for_the_cpu_provider(monkeypatch):
    monkeypatch.setattr(Session, "get_providers", lambda _: ["CPUExecutionProvider"])
    with pytest.raises(BackendError, match="could not load its CUDA provider"):
        open_backend("cuda", machine.only("styles"))


@pytest.mark.parametrize("name", ["cuda", "tensorrt"])
def test_layers_are_profiled_by_the_runtime(name, engine_cache, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", engine_cache)
    backend = open_backend(name, machine.only("styles"))
    layers = backend.profile("styles", {"look": backend.upload(np.ones((1, 512), np.float32))})
    backend.close()
    assert sum(layer.ms for layer in layers) > 0
    assert any(("generator" if name == "cuda" else "styles") in layer.name for layer in layers)


class TestTheWholeBundle:
    @pytest.fixture(scope="class")
    @staticmethod
    def gpu(engine_cache):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("XDG_CACHE_HOME", engine_cache)
            with Engine(backend="tensorrt") as opened:
                yield opened

    def test_every_graph_agrees_with_the_cpu_and_passes_nan_on(self, gpu):
        assert not machine.failures(compare_graphs(gpu, rows=3))

    def test_a_frame_agrees_with_the_cpu(self, gpu, engine, portraits):
        assert not machine.failures(compare_pipeline(gpu, engine, portraits[0]))

    def test_each_caller_gets_their_own_picture_from_a_batch(self, gpu, portraits):
        jobs = [Job(portrait, FRAME) for portrait in portraits[:3]]
        for job, together in zip(jobs, gpu.process(jobs), strict=True):
            (alone,) = gpu.process([job])
            assert together.faces[0].status is Status.PROTECTED
            assert cv2.absdiff(alone.frame, together.frame).mean() < 0.5

    def test_nothing_is_loaded_or_built_while_serving(self, gpu, portraits, panel):
        modules = panel.modules
        (result,) = gpu.process([Job(cv2.resize(portraits[1], (251, 245)), FRAME, Stream())])
        assert result.faces[0].status is Status.PROTECTED
        assert panel.modules == modules and set(tensorrt.calls) == {"execute_async_v3"}

    @pytest.mark.parametrize("value", [np.nan, np.inf])
    def test_a_face_is_masked_though_the_engine_loses_nan(self, gpu, portraits, monkeypatch, value):
        def spoil(model, outputs):
            if b"level0" in model and b"protected" not in model:
                outputs[-1][0, 0, 0, 0] = value

        monkeypatch.setattr(tensorrt, "spoil", spoil)
        results = gpu.process([Job(portrait) for portrait in portraits[:2]])
        outcomes = {(result.faces[0].reason, result.faces[0].crop is None) for result in results}
        assert outcomes == {(Reason.MODEL_FAULT, True), (None, False)}
