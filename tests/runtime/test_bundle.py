import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from sfumato.runtime.backends import cpu, open_backend
from sfumato.runtime.bundle import DEFAULT_FOLDER, open_bundle
from sfumato.runtime.errors import BackendError, BundleError


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(DEFAULT_FOLDER, tmp_path / "bündle")


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_default_bundle_keeps_to_its_size_and_has_its_card():
    sizes = [path.stat().st_size for path in DEFAULT_FOLDER.iterdir()]
    assert sum(sizes) < 40e6 and max(sizes) < 16 * 2**20
    assert open_bundle().manifest.version in (DEFAULT_FOLDER / "MODEL_CARD.md").read_text()


def test_a_copy_opens_and_runs_from_anywhere(folder):
    assert open_backend("cpu", open_bundle(str(folder))).name == "cpu"


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (
            lambda f: (f / "parser-0.safetensors").write_bytes(b"x"),
            "parser-0.safetensors is damaged",
        ),
        (lambda f: (f / "encoder.onnx").unlink(), "lacks encoder.onnx"),
        (lambda f: (f / "manifest.json").unlink(), "no manifest.json"),
        (lambda f: (f / "manifest.json").write_text("[]"), "not a valid manifest"),
        (lambda f: edit_manifest(f, format_version=99), "upgrade Sfumato"),
        (lambda f: edit_manifest(f, sha256={"../other": "0"}), "not a valid manifest"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_a_bad_bundle_is_refused_with_the_cause(folder, harm, cause):
    harm(folder)
    with pytest.raises(BundleError, match=cause):
        open_bundle(folder)


def test_a_repo_id_is_fetched(folder, monkeypatch):
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda repo, **_: {"org/faces": folder}[repo]
    )
    assert open_bundle("org/faces").folder == folder
    with pytest.raises(BundleError, match="neither a folder nor"):
        open_bundle("org/other")


def test_an_unknown_back_end_is_an_error():
    with pytest.raises(BackendError, match="no back end 'gpu'"):
        open_backend("gpu", open_bundle())


def test_the_library_runs_without_torch_or_grpc_and_with_telemetry_off():
    code = (
        "import os, sys; from sfumato.pipeline import Engine; Engine(backend='cpu').warm_up();"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], {'torch', 'grpc'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1 set()\n"


def test_a_lazy_back_end_loads_only_the_graphs_that_run(monkeypatch):
    loaded, real = [], cpu.open_session
    monkeypatch.setattr(cpu, "open_session", lambda p, n, **_: loaded.append(p.stem) or real(p, n))
    backend = open_backend("cpu", open_bundle(), lazy=True)
    for _ in range(2):
        backend.run("styles", {"look": np.zeros((1, 512), np.float32)})
    assert loaded == ["styles"]
