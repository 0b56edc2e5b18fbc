"""The GPU back ends on the doubles. This proves our logic, and nothing about a real GPU."""

import cv2
import numpy as np
import pytest

from sfumato.benchmarks.gpu.agreement import compare_graphs, compare_pipeline
from sfumato.pipeline import Stream
from sfumato.pipeline.engine import Engine
from sfumato.pipeline.job import Job
from sfumato.pipeline.options import Options, Output
from sfumato.pipeline.results import Reason, Status
from sfumato.runtime.backends import open_backend
from sfumato.runtime.bundle import open_bundle
from sfumato.runtime.errors import BackendError
from sfumato.runtime.parity import Reference, relative_error
from tests.runtime.doubles import machine, tensorrt
from tests.runtime.doubles.provider import CudaSession

FRAME = Options(output=Output.FRAME, key="k", subject_id="s")


def test_cuda_runs_graphs_through_bound_buffers(monkeypatch, tmp_path):
    driver = machine.install(monkeypatch, tmp_path)
    bundle = machine.only("parser", "backdrop")
    backend, probes = open_backend("cuda", bundle), Reference(bundle)
    driver.log.clear()
    for graph in bundle.manifest.graphs:
        inputs, wanted = probes.probe(graph)
        found = backend.run(graph, {name: backend.upload(t) for name, t in inputs.items()})
        assert max(relative_error(backend.download(found[n]), t) for n, t in wanted.items()) < 0.03
    assert backend.name == "cuda" and "session" not in driver.log
    assert {parity.precision for parity in backend.parity.values()} == {"fp16"}


def test_cuda_never_settles_for_the_cpu_provider(monkeypatch, tmp_path):
    machine.install(monkeypatch, tmp_path)
    monkeypatch.setattr(CudaSession, "get_providers", lambda _: ["CPUExecutionProvider"])
    with pytest.raises(BackendError, match="could not load its CUDA provider"):
        open_backend("cuda", machine.only("styles"))


class TestTheWholeBundle:
    @pytest.fixture(scope="class")
    @staticmethod
    def gpu(tmp_path_factory):
        with pytest.MonkeyPatch.context() as patch:
            machine.install(patch, tmp_path_factory.mktemp("cache"))
            machine.build_engines(open_bundle())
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

    def test_a_frame_goes_up_once_and_down_once_and_nothing_is_built(self, gpu, portraits):
        frame, log = cv2.resize(portraits[1], (251, 245)), tensorrt.driver.log
        log.clear()
        (result,) = gpu.process([Job(frame, FRAME, Stream())])
        large = [entry for entry in log if isinstance(entry, tuple) and entry[1] > 100_000]
        assert result.faces[0].status is Status.PROTECTED
        assert large == [("upload", frame.nbytes), ("download", frame.nbytes)]
        assert not {"load", "build_serialized_network", "set_input_shape"} & set(log)

    @pytest.mark.parametrize("value", [np.nan, np.inf])
    def test_a_face_is_masked_though_the_engine_loses_nan(self, gpu, portraits, monkeypatch, value):
        def spoil(model, outputs):
            if b"level0" in model and b"protected" not in model:
                outputs[-1][0, 0, 0, 0] = value

        monkeypatch.setattr(tensorrt, "spoil", spoil)
        results = gpu.process([Job(portrait) for portrait in portraits[:2]])
        outcomes = {(result.faces[0].reason, result.faces[0].crop is None) for result in results}
        assert outcomes == {(Reason.MODEL_FAULT, True), (None, False)}
