"""The offline route of docs/gpu.md, in a Python 3.12 with only the packages that it lists."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tools.gpu_pack import write_pack

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
OLDEST_TORCH = "torch==2.11.*"


def python312():
    """On the PATH, or among pyenv's versions."""
    shelf = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"), "versions")
    for path in filter(None, [*shelf.glob("3.12*/bin/python3.12"), shutil.which("python3.12")]):
        if not subprocess.run([path, "--version"], capture_output=True).returncode:
            return path
    pytest.skip("there is no Python 3.12")


@pytest.fixture(scope="module")
def machine(tmp_path_factory, portraits):
    """Runs a command in a copy of the work tree, which has the pack and no environment."""
    if (sys.platform, os.uname().machine) != ("linux", "x86_64"):
        pytest.skip("the pack is for x86-64 Linux")
    (listed,) = re.findall(r"^pip install (torch .*)$", (ROOT / "docs/gpu.md").read_text(), re.M)
    # It takes 5 GB, so it is kept for as long as the list stays the same.
    venv, wanted = ROOT / "build/offline", [*listed.split(), OLDEST_TORCH]
    if not (stamp := venv / "installed").exists() or stamp.read_text().split() != wanted:
        subprocess.run([python312(), "-m", "venv", "--clear", venv], check=True)
        install = [venv / "bin/python", "-I", "-m", "pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*install, *wanted], check=True)
        stamp.write_text(" ".join(wanted))

    tree, photos = tmp_path_factory.mktemp("tree"), tmp_path_factory.mktemp("photos")
    for part in (*ROOT.glob("*/sfumato"), *ROOT.glob("*/*.mk"), *ROOT.glob("*.mk")):
        (tree / part.relative_to(ROOT)).parent.mkdir(exist_ok=True)
        (tree / part.relative_to(ROOT)).symlink_to(part)
    for name in ("Makefile", "tests"):
        (tree / name).symlink_to(ROOT / name)
    for number, portrait in enumerate(portraits):
        Image.fromarray(portrait).save(photos / f"{number}.png")
    write_pack(tree / "build/gpu-pack.tar.xz", [], [photos])
    environment = {"PATH": f"{venv}/bin:/usr/bin:/bin", "HOME": str(tree), "OMP_NUM_THREADS": "1"}

    def run(*command):
        return subprocess.run(command, cwd=tree, env=environment, capture_output=True, text=True)

    assert not run("make", "build/gpu-pack/python").returncode
    return run


def test_the_check_imports_and_gets_as_far_as_the_driver(machine):
    said = machine("make", "gpu-check", "GPU_FLAGS=--only none").stderr
    assert "this machine has no driver" in said or "no step's name fits none" in said, said


def test_a_back_ends_step_checks_and_times_everything(machine):
    step = machine("build/gpu-pack/python", "-m", "tests.runtime.offline")
    assert not step.returncode, step.stderr
    assert {line.strip() for line in step.stdout.splitlines()} == {
        *("start", "checks", "graphs", "server crops", "server frame"),
        *("pipeline streams", "pipeline frames", "pipeline crops"),
    }


def test_torchs_own_nvrtc_compiles_a_kernel(machine):
    script = "import torch; from sfumato.kernels.compiler import cubin; assert cubin('aad', (9, 0))"
    compiled = machine("build/gpu-pack/python", "-c", script)
    assert not compiled.returncode, compiled.stderr


def test_a_network_trains_on_the_packs_crops_and_its_graph_exports(machine):
    flags = "--start-from=default", "--data=build/gpu-pack/crops", "--steps=1", "--samples=4"
    trained = machine("build/gpu-pack/sfumato", "train", "disennet", "--batch=2", *flags)
    assert not trained.returncode, trained.stderr
    exported = machine("build/gpu-pack/sfumato", "export", "--out=bundle")
    assert not exported.returncode and "wrote bundle" in exported.stdout, exported.stderr
