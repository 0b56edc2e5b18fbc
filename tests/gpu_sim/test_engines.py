import numpy as np
import pytest
import tensorrt
from typer.testing import CliRunner

from sfumato.cli.errors import CommandError
from sfumato.cli.main import app
from sfumato.runtime.backends import open_backend
from sfumato.runtime.errors import BackendError, ModelError
from tests.runtime.doubles import machine

BUNDLE = machine.only("mapper")


def engines(folder):
    return sorted(folder.rglob("*.engine"))


def test_serving_never_builds():
    with pytest.raises(BackendError, match=r"no TensorRT engine of the mapper.*export --tensorrt"):
        open_backend("tensorrt", BUNDLE)
    assert "build_serialized_network" not in tensorrt.calls


def test_an_engine_is_built_once_and_its_timings_serve_the_next(tmp_path):
    assert machine.build_engines(BUNDLE)[1] == ["building the mapper in fp16"]
    told = machine.build_engines(machine.only("mapper", "matte"))[1]
    (timings,) = tmp_path.rglob("*timings")
    assert told == ["building the matte in fp16"] and timings.read_bytes() == b"tt"


@pytest.mark.parametrize("change", ["gpu", "version", "graph", "weights"])
def test_an_engine_is_for_one_gpu_version_and_checksum(panel, monkeypatch, change):
    machine.build_engines(BUNDLE)
    assert open_backend("tensorrt", BUNDLE).name == "tensorrt"
    if change == "gpu":
        panel.name = b"Stand-in A1"
    elif change == "version":
        monkeypatch.setattr(tensorrt, "__version__", "11.5")
    else:
        file = "mapper.onnx" if change == "graph" else "mapper-0.safetensors"
        monkeypatch.setitem(BUNDLE.manifest.sha256, file, "other")
    with pytest.raises(BackendError, match="no TensorRT engine"):
        open_backend("tensorrt", BUNDLE)


def test_a_damaged_cache_is_named_and_then_rebuilt(tmp_path):
    machine.build_engines(BUNDLE)
    for path in [*engines(tmp_path), *tmp_path.rglob("*timings")]:
        path.write_bytes(b"damaged")
    with pytest.raises(BackendError, match=r"cannot load .*mapper-fp16\.engine"):
        open_backend("tensorrt", BUNDLE)
    machine.build_engines(BUNDLE)
    assert open_backend("tensorrt", BUNDLE).parity["mapper"].precision == "fp16"


def test_an_engine_that_is_wrong_in_one_row_of_one_bucket_is_not_kept(tmp_path):
    def spoil(model, outputs):
        if b".half" in model or not tolerant:
            outputs[0][3:] *= 1.2

    tensorrt.spoil, tolerant = spoil, False
    with pytest.raises(BackendError, match=r"in fp16 it differs .* in fp32 it differs"):
        machine.build_engines(BUNDLE)
    assert not engines(tmp_path)
    tolerant = True
    assert machine.build_engines(BUNDLE)[0]["mapper"].precision == "fp32"
    assert [path.name[-11:] for path in engines(tmp_path)] == ["fp32.engine"]


@pytest.mark.parametrize(
    "call",
    [
        *("parse", "add_optimization_profile", "set_timing_cache", "build_serialized_network"),
        *("deserialize_cuda_engine", "create_execution_context", "set_optimization_profile_async"),
        *("set_input_shape", "set_tensor_address", "execute_async_v3"),
    ],
)
def test_every_result_is_checked(call, tmp_path):
    tensorrt.refused.add(call)
    with pytest.raises(BackendError, match=call):
        machine.build_engines(BUNDLE)
    assert not engines(tmp_path)


def test_a_refused_run_fails_alone():
    bundle = machine.only("styles")
    machine.build_engines(bundle)
    backend = open_backend("tensorrt", bundle)
    look = {"look": backend.upload(np.ones((1, 512), np.float32))}
    tensorrt.refused.add("execute_async_v3")
    with pytest.raises(ModelError, match="the styles failed"):
        backend.run("styles", look)
    tensorrt.refused.clear()
    assert backend.download(backend.run("styles", look)["styles"]).any()


def test_the_command_builds_the_bundle_that_it_is_given(monkeypatch, tmp_path):
    monkeypatch.setattr("sfumato.runtime.bundle.open_bundle", {"mine": BUNDLE}.get)
    result = CliRunner().invoke(app, ["export", "--tensorrt", "--bundle", "mine"])
    assert result.exit_code == 0 and "mapper       fp16" in result.output and engines(tmp_path)
    for flags in ([], ["--bundle", "mine"], ["--tensorrt", "--bundle", "mine", "--out", "new"]):
        assert isinstance(CliRunner().invoke(app, ["export", *flags]).exception, CommandError)
