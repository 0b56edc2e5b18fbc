import re
import subprocess

import pytest

from tools.results import page
from tools.results.__main__ import PARTS
from tools.results.runs import Runs


def test_the_page_has_one_block_for_each_part():
    marked = re.findall(r"<!-- make results PARTS=(\S+) -->", page.PAGE.read_text())
    assert sorted(marked) == sorted(PARTS)


def test_a_part_replaces_its_own_block_and_nothing_else(tmp_path):
    blocks = [f"<!-- make results PARTS={n} -->\nold {n} {'.' * 99}\n<!-- end -->\n" for n in "ab"]
    (path := tmp_path / "page.md").write_text("Top\n" + "Between\n".join(blocks))
    page.write("a", page.table(["x", "y"], [[1, r"\2"]]), path)
    new = "<!-- make results PARTS=a -->\n\n| x | y |\n|---|---|\n| 1 | \\2 |\n\n<!-- end -->\n"
    assert path.read_text() == f"Top\n{new}Between\n{blocks[1]}"
    with pytest.raises(ValueError, match="no block for c"):
        page.write("c", "", path)


def test_a_failed_command_never_yields_an_earlier_runs_figures(tmp_path):
    (out := tmp_path / "an out").mkdir()
    (out / "figures.json").write_text("1")
    runs = Runs(tmp_path, tmp_path, out)
    with pytest.raises(subprocess.CalledProcessError):
        runs.json("false", "figures.json", judges=True)
    missed = """sh -c 'echo 2 >"$$0"; false' $OUT/figures.json"""
    assert runs.json(missed, "figures.json", judges=True) == 2
    with pytest.raises(subprocess.CalledProcessError):
        runs.json(missed, "figures.json")
