import re
import shutil
from contextlib import nullcontext

import numpy as np
import pytest
import tensorrt
from typer.testing import CliRunner

from sfumato.cli.errors import CommandError
from sfumato.cli.main import app
from sfumato.runtime.backends import open_backend
from sfumato.runtime.bundle import open_bundle
from sfumato.runtime.errors import BackendError, ModelError
from sfumato.runtime.parity import TOLERANCE, relative_error
from tests.runtime.doubles import machine

BUNDLE = machine.only("mapper")


def engines(folder):
    return sorted(folder.rglob("*.engine"))


def test_serving_never_builds():
    with pytest.raises(BackendError, match=r"no TensorRT engine of the mapper.*export --tensorrt"):
        open_backend("tensorrt", BUNDLE)
    assert "build_serialized_network" not in tensorrt.calls


def test_an_engine_is_built_once_and_its_timings_serve_the_next(tmp_path):
    assert machine.build_engines(BUNDLE, batches=(1,))[1] == ["mapper at 1 in fp16"]
    told = machine.build_engines(machine.only("mapper", "matte"))[1]
    (timings,) = tmp_path.rglob("*timings")
    assert told == ["matte at 1 in fp16", "mapper at 4 in fp16", "matte at 4 in fp16"]
    assert timings.read_bytes() == b"tttt"


def test_a_higher_level_replaces_an_engine_and_a_lower_one_keeps_it(tmp_path):
    for level, builds in ((1, 1), (4, 1), (2, 0)):
        assert len(machine.build_engines(BUNDLE, batches=(1,), level=level)[1]) == builds
        assert tensorrt.calls[f"level {level}"] == builds
    assert [path.name for path in engines(tmp_path)] == ["1-fp16-level4.engine"]


def test_an_interrupted_build_serves_what_it_has_and_goes_on_from_there(monkeypatch, caplog):
    def interrupt(builder, network, config, build=tensorrt.Builder.build_serialized_network):
        if tensorrt.calls["build_serialized_network"] == 2:
            raise KeyboardInterrupt
        return build(builder, network, config)

    bundle = machine.only("pseudonym", "styles", "detector")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tensorrt.Builder, "build_serialized_network", interrupt)
        machine.build_engines(bundle)
    backend = open_backend("tensorrt", bundle)
    assert backend.graphs == {"styles", "detector"}
    assert "does not offer pseudonym: nothing was built for the pseudonym" in caplog.text
    image = np.random.default_rng(0).uniform(-1, 1, (3, 3, 64, 96)).astype(np.float32)
    found = backend.download(backend.run("detector", {"image": backend.upload(image)})["map8"])
    wanted = open_backend("cpu", bundle).run("detector", {"image": image})["map8"]
    assert relative_error(found, wanted) < TOLERANCE
    assert machine.build_engines(bundle)[1] == [
        f"{case} in fp16"
        for case in (
            *("pseudonym at 1", "styles at 4", "detector at 1x256x256", "detector at 4x256x256"),
            "pseudonym at 4",
        )
    ]


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        *((change, False) for change in ("gpu", "version", "matte.onnx")),
        *(("parser-0.safetensors", False), ("constants.bin", False)),
        ("disennet-0.safetensors", True),
    ],
)
def test_an_engine_is_for_one_gpu_and_version_and_the_files_that_it_uses(
    panel, monkeypatch, tmp_path, change, kept
):
    bundle = open_bundle(shutil.copytree(BUNDLE.folder, tmp_path / "bundle"))
    bundle = machine.only("matte", of=bundle)
    machine.build_engines(bundle, batches=(1,))
    if change == "gpu":
        panel.name = b"Stand-in A1"
    elif change == "version":
        monkeypatch.setattr(tensorrt, "__version__", "11.5")
    else:
        with (bundle.folder / change).open("ab") as file:
            file.write(b"other")
    with nullcontext() if kept else pytest.raises(BackendError, match="no TensorRT engine"):
        assert open_backend("tensorrt", bundle).graphs == {"matte"}


def test_a_damaged_cache_is_named_and_then_rebuilt(tmp_path):
    machine.build_engines(BUNDLE)
    for path in [*engines(tmp_path), *tmp_path.rglob("*timings")]:
        path.write_bytes(b"damaged")
    with pytest.raises(BackendError, match=r"cannot load .*mapper/1-fp16-level1\.engine"):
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
    assert [path.name for path in engines(tmp_path)] == ["1-fp16-level1.engine"]
    tolerant = True
    assert machine.build_engines(BUNDLE)[0]["mapper"].precision == "fp32"
    assert [path.name[:6] for path in engines(tmp_path)] == ["1-fp16", "4-fp32"]


@pytest.mark.parametrize(
    "call",
    [
        *("parse", "add_optimization_profile", "set_timing_cache", "build_serialized_network"),
        *("deserialize_cuda_engine", "create_execution_context"),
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


def export(monkeypatch, bundle, *flags):
    monkeypatch.setattr("sfumato.runtime.bundle.open_bundle", {"mine": bundle}.get)
    return CliRunner().invoke(app, ["export", "--tensorrt", "--bundle", "mine", *flags])


def test_the_command_builds_the_modes_and_buckets_that_it_is_given(monkeypatch, tmp_path):
    bundle = machine.only("detector", "pseudonym", "neutral", "refine")
    flags = "--modes=identity,pseudonym", "--no-high-effort", "--batches=4", "--canvases=640x480"
    result = export(monkeypatch, bundle, *flags, "--level=2")
    assert result.exit_code == 0 and "detector     fp16" in result.output
    assert re.search(r"\[3/3, [\d.]+ min] building the pseudonym at 4 in fp16", result.output)
    assert {(path.parent.name[21:], path.name) for path in engines(tmp_path)} == {
        ("detector", "1x640x480-fp16-level2.engine"),
        *(("pseudonym", f"{rows}-fp16-level2.engine") for rows in (1, 4)),
    }


def test_the_command_says_which_mode_failed_and_the_others_are_served(monkeypatch):
    def spoil(model, outputs):
        outputs[0] *= 2 if b"gender_gap" in model or b"neutral" in model else 1

    bundle, tensorrt.spoil = machine.only("styles", "labels", "neutral"), spoil
    result = export(monkeypatch, bundle, "--batches=1")
    assert "but not for both: tensorrt cannot run the neutral at 1" in str(result.exception)
    assert open_backend("tensorrt", bundle).graphs == {"styles", "labels"}


@pytest.mark.parametrize(
    "flags",
    [
        *([], ["--bundle=mine"], ["--tensorrt", "--bundle=mine", "--out=new"]),
        *(["--tensorrt", flag] for flag in ("--modes=age", "--batches=3", "--canvases=1x1")),
    ],
)
def test_the_command_refuses_flags_that_make_no_sense(flags):
    assert isinstance(CliRunner().invoke(app, ["export", *flags]).exception, CommandError)
