"""The real OpenVINO, in bfloat16 if this processor has it, and otherwise in fp32."""

import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest

from sfumato.benchmarks.gpu.agreement import compare_graphs, compare_pipeline
from sfumato.pipeline import Engine, Job, Options
from sfumato.runtime import backends
from sfumato.runtime.backends import open_backend
from sfumato.runtime.errors import BackendError
from sfumato.runtime.parity import Reference
from tests.runtime import doorway
from tests.runtime.doubles import machine

if not find_spec("openvino"):
    pytest.skip("OpenVINO is installed by default only on x86-64 Linux", allow_module_level=True)

from sfumato.runtime.backends import openvino as ours

CORE = ours.openvino.Core
SMALL = machine.only("parser", "styles")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiled(monkeypatch):
    """The precision of each compilation."""
    made = []

    def compile_model(core, model, device, settings, real=CORE.compile_model):
        made.append(settings["INFERENCE_PRECISION_HINT"])
        return real(core, model, device, settings)

    monkeypatch.setattr(CORE, "compile_model", compile_model)
    return made


def crops(count):
    return {"crop": np.random.default_rng(0).uniform(-1, 1, (count, 3, 128, 128)).astype("f4")}


def test_it_compiles_when_first_needed_and_a_second_start_repeats_from_the_cache(compiled):
    first = open_backend("openvino", SMALL, lazy=True)
    assert not compiled
    wanted = first.run("parser", crops(2))
    assert compiled
    compiled.clear()
    found = open_backend("openvino", SMALL, lazy=True).run("parser", crops(2))
    assert not compiled and all(np.array_equal(found[name], wanted[name]) for name in wanted)


def test_a_damaged_or_unwritable_cache_only_costs_time(cache, monkeypatch, tmp_path):
    wanted = open_backend("openvino", SMALL).run("parser", crops(1))["pose"]
    for blob in cache.rglob("*.blob"):
        blob.write_bytes(blob.read_bytes()[:999])
    assert np.array_equal(open_backend("openvino", SMALL).run("parser", crops(1))["pose"], wanted)
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert np.array_equal(open_backend("openvino", SMALL).run("parser", crops(1))["pose"], wanted)


@pytest.mark.parametrize("wrong", [(), ("bf16",), ("bf16", "f32")])
def test_a_graph_runs_in_the_first_precision_that_agrees(wrong, monkeypatch, caplog, cache):
    def infer(compiled, row, real=ours._infer):
        return {
            k: v * (1 + (compiled.plan.precision in wrong)) for k, v in real(compiled, row).items()
        }

    # In name only, so that any processor can run this.
    in_fp32 = {"INFERENCE_PRECISION_HINT": "f32"}
    monkeypatch.setattr(ours.Plan, "settings", property(lambda _: in_fp32))
    monkeypatch.setattr(ours, "precisions", lambda _: ["bf16", "f32"])
    monkeypatch.setattr(ours, "_infer", infer)
    caplog.set_level(logging.INFO)
    if "f32" in wrong:
        with pytest.raises(BackendError, match=r"cannot run the styles: in f32 it differs"):
            open_backend("openvino", SMALL)
        assert not list(cache.rglob("*.blob"))
        return
    backend = open_backend("openvino", SMALL)
    assert backend.plan("styles").precision == "f32"
    assert backend.plan("parser").precision == ("f32" if wrong else "bf16")
    assert ("the parser runs in fp32, because in bf16 it differs" in caplog.text) == bool(wrong)


def test_a_row_gets_its_own_answer_in_any_batch_and_on_any_thread():
    backend, batch = open_backend("openvino", SMALL, lazy=True), crops(6)
    batch["crop"][2, 0, 0, 0] = np.inf
    together = backend.run("parser", batch)["pose"]
    with backend.two_at_once(), ThreadPoolExecutor(2) as threads:
        alone = threads.map(lambda row: backend.run("parser", {"crop": row[None]}), batch["crop"])
        np.testing.assert_array_equal(np.concatenate([row["pose"] for row in alone]), together)
    assert np.isnan(together).all(1).tolist() == [row == 2 for row in range(6)]


def test_layers_are_profiled():
    layers = open_backend("openvino", SMALL, lazy=True).profile("parser", crops(2))
    assert sum(layer.ms for layer in layers if layer.kind == "Convolution") > 0


@pytest.mark.parametrize(
    ("bfloat16", "installed", "chosen"),
    [(True, True, "openvino"), (False, True, "cpu"), (True, False, "cpu")],
)
def test_auto_takes_it_where_the_processor_has_bfloat16(monkeypatch, bfloat16, installed, chosen):
    monkeypatch.setattr(backends, "has_driver", lambda: False)
    monkeypatch.setattr(backends, "has_bfloat16", lambda: bfloat16)
    monkeypatch.setattr(backends, "find_spec", lambda name: installed or None)
    assert open_backend("auto", SMALL, lazy=True).name == chosen


# OpenVINO's telemetry is written in Python, so the interpreter reports whatever it would open.
WATCHED_RUN = """
import os, sys
def watch(event, arguments):
    if event.startswith(("socket.", "urllib.", "subprocess.", "os.fork", "os.posix_spawn")):
        print(event, flush=True)
        os._exit(9)
sys.addaudithook(watch)
{}
"""
WHOLE_RUN = """
from sfumato.pipeline import Engine, Job, Options
from sfumato.pipeline.samples import generated_faces
with Engine(backend="openvino", lazy=True) as engine:
    (result,) = engine.process([Job(generated_faces(engine, 1)[0], Options(output="frame"))])
assert result.faces[0].status == "protected"
assert not [name for name in sys.modules if "telemetry" in name]
"""


@pytest.mark.slow
def test_a_whole_run_opens_no_connection_though_a_plain_import_would(tmp_path):
    def watched(script):
        # Its telemetry keeps quiet under CI, and where a file in the home folder says so.
        environment = {k: v for k, v in os.environ.items() if k != "CI"} | {"HOME": str(tmp_path)}
        command = [sys.executable, "-c", WATCHED_RUN.format(script)]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    run = watched(WHOLE_RUN)
    assert (run.returncode, run.stdout) == (0, ""), run.stderr
    assert watched("import openvino").returncode == 9


@pytest.mark.slow
def test_it_agrees_with_the_cpu_and_their_pseudonyms_match(fp32_engine, portraits):
    def embeddings(engine, options):
        drawn = [r.faces[0].crop for r in engine.process([Job(p, options) for p in portraits])]
        views = np.stack(drawn).transpose(0, 3, 1, 2) / np.float32(127.5) - 1
        found = Reference(engine.bundle).embed(views)
        return found / np.linalg.norm(found, axis=1, keepdims=True)

    with Engine(backend="openvino") as engine:
        assert not machine.failures(compare_graphs(engine, rows=3))
        assert not machine.failures(compare_pipeline(engine, fp32_engine, portraits[0]))
        options = Options(mode="pseudonym", key="k" * 32)
        assert engine.gallery_id(options) == fp32_engine.gallery_id(options)
        cosines = embeddings(engine, options) @ embeddings(fp32_engine, options).T
    assert cosines.diagonal().min() > 0.95 and cosines.argmax(1).tolist() == [*range(6)]


@pytest.mark.slow
def test_a_server_protects_a_whole_clip_and_finds_the_faces_that_the_cpu_finds(
    request, portraits, tmp_path
):
    name, frames = doorway.read_clip(request, portraits)
    answers, _ = doorway.served("openvino", frames, tmp_path)
    print(name, doorway.compare(frames, answers, doorway.on_the_cpu(frames)))
