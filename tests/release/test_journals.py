"""Output folders that each release's own `sfumato protect` wrote."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from tests.cli.command import report_lines, sfumato, visible_files
from tests.cli.conftest import toy  # noqa: F401
from tests.cli.toy_files import photo
from tests.release.trees import RELEASES, run_in

PROTECT = """
from sfumato.cli.main import app
for output in ("crops", "frame"):
    flags = ["--out=out", "--key=sesame", "--backend=cpu", f"--output={output}"]
    app(["protect", "a.png", *flags], standalone_mode=False)
"""


@pytest.fixture(scope="module", params=RELEASES)
def written(request, tree_of, portraits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    Image.fromarray(portraits[0]).save(folder / "a.png")
    run_in(tree_of(request.param), "-c", PROTECT, cwd=folder)
    return folder


@pytest.fixture
def before(written, toy):  # noqa: F811
    shutil.copytree(written, ".", dirs_exist_ok=True)
    assert list(contents()) == ["a-0.png", "a.png"]
    return contents()


def contents():
    return {name: Path("out", name).read_bytes() for name in visible_files("out")}


def changed(before):
    return [name for name, data in contents().items() if data != before.get(name)]


def protect(*arguments):
    return sfumato("protect", *arguments, "--out=out", "--key=sesame", "--report=report.jsonl")


def test_frames_are_made_again_in_their_place(before):
    assert "kept" not in protect("a.png", "--output=frame").text
    assert changed(before) == ["a.png"]
    assert "1 kept" in protect("a.png", "--output=frame").text


def test_crops_are_replaced_only_when_asked(before):
    for flags in [], ["--no-resume"]:
        ended = protect("a.png", *flags)
        assert ended.code == 1 and "out/a-0.png" in ended.text and "--replace" in ended.text
        assert contents() == before
    assert protect("a.png", "--replace").code == 0
    assert changed(before) == ["a-0.png"]
    assert "1 kept" in protect("a.png").text


def test_a_new_namesake_joins_the_old_crops(before):
    assert protect(photo("new/a.png", 1)).code == 0
    assert changed(before) == ["a_2-0.png"]
    assert report_lines()[0]["faces"][0]["file"] == "out/a_2-0.png"
