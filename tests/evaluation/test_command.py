import json
import re
import shutil

import pytest
from PIL import Image
from typer.testing import CliRunner

from sfumato.cli.main import app
from tests.evaluation.toys import ToyEngine, flip_gender


@pytest.fixture
def run(tmp_path, monkeypatch):
    def invoke(*arguments, engine=None):
        if engine:
            monkeypatch.setattr("sfumato.pipeline.engine.Engine", lambda *_, **__: engine)
        out = tmp_path / "out"
        words = ["evaluate", *map(str, arguments), "--out", str(out), "--threads", "1"]
        printed = CliRunner().invoke(app, words, catch_exceptions=False).output
        report = json.loads((out / "report.json").read_text(), parse_constant=pytest.fail)
        return printed, report, (out / "report.html").read_text()

    return invoke


def test_the_page_is_self_contained_and_holds_no_key(run, people, matcher, classifier):
    printed, report, page = run(
        *(people, "--mode", "gender", "--matcher", matcher, "--classifier", classifier),
        *("--limit", 8, "--key", "hunter2"),
        engine=ToyEngine(flip_gender, members=(flip_gender,)),
    )
    assert report["gender"]["red"]["member_0"]["disclosure"] == 1
    assert re.findall(r'(?:src|href)="([^;"]*)', page) == 2 * ["data:image/png"] + 2 * [
        "data:image/jpeg"
    ]
    for text in (printed, page):
        assert "needs the true label" in text
        assert "needs --lineup" in text
    assert "which the mapper was trained against" in page
    assert "hunter2" not in printed + page + json.dumps(report)


def test_users_text_stays_text(run, people, matcher, tmp_path):
    data = shutil.copytree(people, tmp_path / "<b>data")
    (data / "labels.csv").write_text("file,site\np00/p00_0001.png,<script>alert(1)</script>")
    odd = shutil.copy(matcher, tmp_path / "[red]$\\frac$<i>.onnx")
    printed, _, page = run(data, "--matcher", odd, "--no-jpeg", engine=ToyEngine())
    assert "Matching on [red]$\\frac$<i>" in printed
    assert "site: &lt;script&gt;" in page
    assert not re.search("<(script|b|i)>", page)


def test_a_run_in_which_everything_fails_still_writes_a_report(run, people, matcher, classifier):
    _, report, page = run(
        *(people, "--matcher", matcher, "--classifier", classifier, "--limit", 8, "--sheet", 0),
        engine=ToyEngine(lambda crop: None),
    )
    xdr = report["matching"]["green"]["xdr"]
    assert (report["coverage"]["protected"], xdr["tar"]["0.01"], xdr["auc"]) == (0, 0, None)
    assert "image/jpeg" not in page


def test_the_default_bundle_is_evaluated_on_generated_faces(run, portraits, matcher, tmp_path):
    for number, portrait in enumerate(portraits[:3]):
        (folder := tmp_path / "data" / str(number)).mkdir(parents=True)
        for name in ("a.png", "b.jpg"):
            Image.fromarray(portrait).save(folder / name)
    _, report, _ = run(tmp_path / "data", "--matcher", matcher, "--controls", "--backend", "cpu")
    hiding = report["hiding"]
    assert report["coverage"]["protected"] == 1
    assert hiding["virtual"]["leak"]["faces"] == hiding["protected"]["pa"]["faces"] == 6
    assert hiding["protected"]["leak"]["mean"] < hiding["mirrored"]["leak"]["mean"]
