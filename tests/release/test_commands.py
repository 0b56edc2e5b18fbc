"""The command lines that the docs of release e530e94 show keep their meaning."""

import json
import re
from pathlib import Path

import pytest

from tests.release.commands import flags
from tests.release.trees import ROOT, run_in


@pytest.fixture(scope="module")
def tree(tree_of):
    return tree_of("e530e94")


@pytest.fixture(scope="module")
def docs(tree):
    return "".join(page.read_text() for page in (tree / "README.md", *tree.glob("docs/*.md")))


def test_each_documented_flag_keeps_its_default_and_choices(tree, docs):
    then, now = json.loads(run_in(tree, Path(__file__).with_name("commands.py"))), dict(flags())
    words = set(re.findall(r"--[a-z0-9-]+", docs))
    shown = [name for name in then if name[-1].isdigit() or name.split()[1] in words]
    assert len(shown) > 100 and "protect --replace" not in then

    def holds(old, new):
        return (
            old["default"] in (None, new["default"])
            and old["required"] >= new["required"]
            and set(old["choices"]) <= set(new["choices"])
        )

    assert [name for name in shown if name not in now or not holds(then[name], now[name])] == []
    assert [name for name in now.keys() - then.keys() if now[name]["required"]] == []


def test_each_documented_make_target_is_still_there(tree, docs):
    def targets(top):
        files = (top / "Makefile", *top.glob("*.mk"), *top.glob("training/*.mk"))
        return set(re.findall(r"^([a-z-]+):", "".join(f.read_text() for f in files), re.MULTILINE))

    shown = targets(tree) & set(re.findall(r"make ([a-z-]+)", docs))
    assert {"test", "gpu-pack", "bundle"} <= shown <= targets(ROOT)
