"""`make gpu-check` and `make gpu-pack`, as far as they go with no GPU and no network."""

import json
import os
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from PIL import Image

from sfumato.benchmarks.gpu import check
from sfumato.benchmarks.gpu.verdict import failures, targets
from sfumato.pipeline.errors import InputError
from tools import gpu_pack as pack

# Steps that pass, crash and have no engines.
TOY_STEP = """
import json, sys
def tell(kind, **figures): print("finding", json.dumps([kind, figures]), flush=True)
step, name, *_ = *sys.argv[1:], *[""] * (3 - len(sys.argv))
if name == "tensorrt": sys.exit("there is no TensorRT engine of the styles")
tell("checks", subject="warp", error=0, passed=True)
if name == "cuda": sys.exit("an illegal memory access")
tell("pipeline", load="streams", faces_per_s=400 if name == "torch" else 100)
"""


def test_a_step_that_crashes_fails_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(check, "STEP_COMMAND", (sys.executable, "-S", "-c", TOY_STEP))
    monkeypatch.setattr(check, "_absence", lambda name: None)
    failed = check.check(tmp_path / "out.json", check.Limits())
    report = json.loads((tmp_path / "out.json").read_text())
    assert failed == [
        f"{profile}/cuda: failed: an illegal memory access" for profile in ("compact", "paper")
    ]
    assert report["failures"] == failed and report["steps"]["compact/cuda"]["checks"]
    assert report["steps"]["paper/tensorrt"]["status"] == "skipped"
    assert report["targets"] == {
        "compact_p99_ms": {"goal": 8, "measured": None},
        "compact_faces_per_s": {"goal": 5000, "measured": None},
        "paper_times_eager": {"goal": 3, "measured": 4, "backend": "torch", "met": True},
    }


def test_a_step_that_hangs_is_ended_and_keeps_its_findings(tmp_path, monkeypatch):
    os.mkfifo(ready := tmp_path / "ready")
    script = """echo 'finding ["checks", {"passed": true}]'; echo >"$0"; exec sleep 600"""
    monkeypatch.setattr(check, "STEP_COMMAND", ("sh", "-c", script))
    with check.Step(str(ready)) as step:
        ready.read_bytes()
        result = step.finish(check.Limits(budget_s=0))
    assert (result["status"], result["checks"]) == ("out of time", [{"passed": True}])
    assert failures({"kernels": result}) == ["kernels: out of time"]


def test_start_up_has_its_own_limit_and_takes_nothing_from_the_budget(monkeypatch):
    slow_start = """sleep 0.5; echo 'finding ["start", {}]'; exec sleep 600"""
    monkeypatch.setattr(check, "STEP_COMMAND", ("sh", "-c", slow_start))
    with check.Step() as step:
        assert step.finish(check.Limits(budget_s=0))["start"] == [{}]
    monkeypatch.setattr(check, "STEP_COMMAND", ("sleep", "600"))
    with check.Step() as step:
        assert step.finish(check.Limits(start_up_s=0))["status"] == "out of time to start"


def test_steps_can_be_chosen_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(check, "STEP_COMMAND", (sys.executable, "-S", "-c", TOY_STEP))
    monkeypatch.setattr(check, "_absence", lambda name: None)
    assert not check.check(out := tmp_path / "out.json", check.Limits(only=["compact/to*"]))
    assert list(json.loads(out.read_text())["steps"]) == ["compact/torch"]
    assert check.check(out, check.Limits(only=["troch"])) == ["no step's name fits troch"]


def served(streams, faces_per_s, p99, dropped=0, output="crops"):
    counts = {"sent": 100, "protected_frames": 100 - dropped, "dropped": dropped, "failed": 0}
    counts |= {"output": output, "frames_per_s": faces_per_s}
    return {"streams": streams, "faces_per_s": faces_per_s, "latency_ms": {"p99": p99}, **counts}


@pytest.mark.parametrize(
    ("loads", "streams", "met"),
    [
        ([served(1, 400, 3), served(64, 6000, 20)], 1, False),
        ([served(1, 400, 3), served(32, 5100, 7.5), served(64, 6000, 20)], 32, True),
        ([served(1, 400, 3), served(32, 5100, 7.5, dropped=9)], 1, False),
        ([served(1, 400, 3), served(32, 5100, 7.5, output="frame")], 1, False),
        ([served(32, 5100, 9), served(64, 6000, 20)], 32, False),
    ],
)
def test_throughput_and_latency_count_only_under_one_load(loads, streams, met):
    found = targets({"compact/cuda": {"server": loads}})
    for name in ("compact_p99_ms", "compact_faces_per_s"):
        assert (found[name]["streams"], found[name]["met"]) == (streams, met)


def test_a_back_end_with_wrong_answers_sets_no_record():
    def result(passed, p99):
        return {
            "status": "done",
            "checks": [{"subject": "warp", "error": 9, "passed": passed}],
            "server": [served(1, 100, p99)],
        }

    results = {"compact/cuda": result(False, 1), "compact/torch": result(True, 7)}
    assert failures(results) == ["compact/cuda: warp is off by 9"]
    assert targets(results)["compact_p99_ms"]["backend"] == "torch"
    assert failures({"compact/tensorrt": {"status": "skipped"}}) == ["nothing was checked"]


def test_the_pack_keeps_to_its_size_and_its_python_finds_the_work_tree(
    tmp_path, portraits, monkeypatch
):
    monkeypatch.setattr(pack, "add_packages", lambda site: None)
    monkeypatch.setattr(pack, "MOST_BYTES", 36_000)
    (teacher := tmp_path / "teacher.onnx").write_bytes(np.random.default_rng(0).bytes(20_000))
    (photos := tmp_path / "photos").mkdir()
    for number, portrait in enumerate(portraits):
        Image.fromarray(portrait).save(photos / f"{number}.jpg")
    (photos / "labels.csv").write_text("file,gender\n" + "".join(f"{n}.jpg,F\n" for n in range(6)))
    out, unpacked = tmp_path / "pack.tar.xz", tmp_path / "build" / "gpu-pack"

    count = pack.write_pack(out, [teacher], [photos])

    with tarfile.open(out) as archive:
        archive.extractall(unpacked, filter="data")
    assert out.stat().st_size <= 36_000 and 0 < count < len(portraits)
    header, *rows = (unpacked / "crops" / "labels.csv").read_text().split()
    assert header == "file,gender" and {row.split(",")[1] for row in rows} == {"female"}
    sizes = [Image.open(unpacked / "crops" / row.split(",")[0]).size for row in rows]
    assert sizes == [(192, 192)] * count
    assert (unpacked / "teachers" / teacher.name).read_bytes() == teacher.read_bytes()
    (tmp_path / "extra" / "sfumato" / "extra").mkdir(parents=True)
    script = "import sfumato.extra, importlib.metadata as m; m.version('sfumato')"
    subprocess.run([unpacked / "python", "-S", "-c", script], check=True)
    with pytest.raises(InputError, match="packages and teachers take"):
        pack.write_pack(out, [teacher, *photos.iterdir()], [])
