import json
import re
from contextlib import contextmanager
from pathlib import Path

import pytest
from PIL import Image

from sfumato.benchmarks.speed.bench import Target
from sfumato.benchmarks.speed.scene import frame_rate
from sfumato.pipeline.results import Reason, Result
from sfumato.server import local_server
from tests.cli.command import sfumato
from tests.cli.toy_files import clip
from tests.server.toys import ToyEngine, picture

QUICK = ("--duration=0.1", "--warm-up=1")


def bench(*arguments, name="run.json"):
    ended = sfumato("bench", "--input", clip("in.mkv"), "--json", name, *QUICK, *arguments)
    assert ended.code == 0, ended.text
    return json.loads(Path(name).read_text()), ended.text


def test_the_json_has_the_fixed_fields_and_the_setting(served, toy):
    run, text = bench(served)
    assert run["frames_per_s"] > 0
    assert set(run["latency_ms"]) >= {"p50", "p95", "p99", "max"}
    assert (run["dropped"], run["backend"]) == (0, "toy")
    assert run["hardware"]["cores"] >= 1
    assert "grpcio" in run["versions"]
    assert run["sent"] == len(toy.tags) - 1
    assert (toy.last_job.options.mode, toy.last_job.options.output) == ("identity", "frame")
    assert all(stage in text for stage in ("decode", "queue", "toy", "encode", "transport"))


def test_a_sweep_measures_every_combination_and_draws_it(served, toy):
    sweeps = ["--streams=1,2", "--resolution=96x64,200x100", "--faces=2"]
    run, _ = bench(served, *sweeps, "--plot=p.png", "--trace=t.json")
    loads = [(point["load"]["resolution"], point["load"]["streams"]) for point in run["points"]]
    assert loads == [("96x64", 1), ("96x64", 2), ("200x100", 1), ("200x100", 2)]
    assert toy.last_job.image.shape == (100, 200, 3)
    assert Image.open("p.png").width > 500
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert sum(e["name"] == "frame" for e in events) == sum(p["sent"] for p in run["points"])


def test_pseudonyms_are_measured_without_the_users_key(toy):
    with local_server(ToyEngine(secret=bytes(32))) as server:
        assert bench(f"--server={server.address}", "--mode=pseudonym")[0]["protected_frames"]


def test_stills_effort_and_visits_are_measured(served, toy):
    run, _ = bench(served, "--unary", "--effort=high", "--window=2")
    assert (toy.last_job.stream, toy.last_job.options.effort) == (None, "high")
    assert run["unary"] and run["protected_frames"] == len(toy.tags) - 1
    Image.fromarray(picture(9)).save("visit.png")
    run, text = bench(served, "--visits", "--input=visit.png")
    assert run["ended_visits"] == run["sent"] and re.search(r"\d visits? ended", text)
    assert "leave out --unary" in sfumato("bench", "--input=in.mkv", "--unary", "--visits").text


def test_a_slow_camera_sees_the_clip_at_its_real_speed(served, toy):
    walk = clip("walk.mkv", range(10, 250, 20))
    rate = frame_rate(walk) / 5
    bench(served, f"--input={walk}", f"--rate={rate}", "--warm-up=3", "--duration=0.01")
    assert toy.tags == pytest.approx([10, 110, 210, 110], abs=3)
    assert toy.last_job.timestamp_s == pytest.approx(3 / rate)


def test_overload_is_answered_as_drops(served, toy):
    toy.delay_s = 0.2
    run, _ = bench(served, "--rate=200")
    assert run["sent"] == 20 == run["dropped"] + run["protected_frames"]
    assert run["dropped"] > 0


@pytest.mark.parametrize(("p99_ms", "cameras"), [(60_000, 3), (0.001, 0)])
def test_cameras_are_counted_up_to_the_servers_limit(toy, p99_ms, cameras):
    with local_server(toy, max_streams=3) as server:
        run, text = bench(f"--server={server.address}", "--rate=5", f"--cameras-at-p99={p99_ms}")
    assert run["cameras"]["count"] == cameras
    assert f"{cameras} cameras" in text


def test_two_runs_are_compared_with_what_else_differs(served):
    old, _ = bench(served, name="old.json")
    old["points"][0]["frames_per_s"] /= 2
    old["hardware"]["cores"] = 99
    Path("slow.json").write_text(json.dumps(old))
    text = sfumato("bench", "--compare=slow.json", "--compare=old.json").text
    assert "+100%" in text
    assert "hardware cores: 99" in text
    assert "change" in bench(served, "--compare=old.json")[1]


def test_repeats_are_interleaved_and_a_comparison_tells_noise_from_change(served):
    run, text = bench(served, "--streams=1,2", "--repeats=2")
    assert re.findall(r"(\d) streams?, window 1:", text) == ["1", "2", "1", "2"]
    assert [len(point["rounds"]["frames/s"]) for point in run["points"]] == [2, 2]
    assert "+-" in text and "too few for a p99" in text
    run["points"] = run["points"][:1]
    run["points"][0]["frames_per_s"] += 2 * run["margins"]["frames/s"] + 1
    Path("fast.json").write_text(json.dumps(run))
    rows = sfumato("bench", "--compare=run.json", "--compare=fast.json").text.splitlines()
    assert [row.split()[0] for row in rows if "beyond noise" in row] == ["frames/s"]


@pytest.mark.slow
def test_server_settings_are_swept_and_the_best_is_named(portraits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(portraits[0]).save("face.png")
    search = "--rate=5", "--cameras-at-p99=60000", "--serve=max_streams=1,2", "--serve=threads=1"
    ended = sfumato(
        "bench", "--input=face.png", "--json=run.json", "--backend=cpu", *QUICK, *search
    )
    run = json.loads(Path("run.json").read_text())
    assert [each["counts"] for each in run["cameras"]["tried"]] == [[1], [2]]
    assert run["load"]["serve"] == {"max-streams": "2", "threads": "1"}
    assert re.search(r"--max-streams=2 --threads=1 +2 +1.00 +best", ended.text)


def test_a_bad_server_setting_is_named_before_anything_runs(toy):
    for flag, cause in (("threads=1,0", "threads"), ("thread=1", "not a setting"), ("x", "NAME=")):
        assert cause in sfumato("bench", "--input", clip("in.mkv"), f"--serve={flag}").text


def test_frames_whose_faces_are_all_masked_count(toy):
    toy.faults = dict.fromkeys(range(256), Reason.TOO_SMALL)
    with local_server(toy, max_streams=2) as server:
        run, text = bench(f"--server={server.address}", "--rate=5", "--cameras-at-p99=60000")
    assert run["frames_per_s"] == pytest.approx(run["sent"] / run["elapsed_s"])
    assert (run["cameras"]["count"], run["protected_frames"], run["faces_per_frame"]) == (2, 0, 1)
    assert "No face was protected" in text


def test_a_setting_that_misses_faces_is_not_the_best(toy, monkeypatch):
    """Searching for large faces alone, the server takes more cameras and finds nobody."""

    @contextmanager
    def serving(_remote, _flags, settings):
        blind = settings["smallest-face"] == "200"
        engine = ToyEngine()
        if blind:
            engine.process = lambda jobs, pause=None: [Result(faces=()) for _ in jobs]
        with local_server(engine, max_streams=2 if blind else 1) as server:
            yield Target({"target": server.address}, settings=settings)

    monkeypatch.setattr("sfumato.benchmarks.speed.plan._serving", serving)
    run, text = bench("--rate=5", "--cameras-at-p99=60000", "--serve=smallest-face=200,20")
    assert (run["cameras"]["count"], run["load"]["serve"]) == (1, {"smallest-face": "20"})
    assert re.search(r"--smallest-face=200 +2 +0.00 +misses faces", text)
    assert re.search(r"--smallest-face=20 +1 +1.00 +best", text)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--streams=0", "--streams"),
        ("--rate=fast", "--rate"),
        ("--rate=-1", "more than 0"),
        ("--duration=0", "more than 0"),
        ("--resolution=big", "1280x720"),
        ("--faces=500", "do not fit"),
        ("--serve=threads=1", "leave out --server"),
        ("--poisson", "needs --rate"),
        ("--cameras-at-p99=80", "needs one --rate"),
        ("--compare=in.mkv", "not a file from"),
        ("--json=in.mkv", "overwritten"),
        ("--plot=plot.doc", ".png"),
        ("--backend=cuda", "uses the toy back end"),
    ],
)
def test_mistakes_are_named(served, flag, cause):
    ended = sfumato("bench", "--input", clip("in.mkv"), served, *QUICK, flag)
    assert ended.code == 1
    assert cause in ended.text


def test_a_server_that_cannot_start_says_why(toy):
    ended = sfumato("bench", "--input", clip("in.mkv"), "--bundle=absent")
    assert ended.code == 1
    assert "did not start: the bundle folder absent does not exist" in ended.text
