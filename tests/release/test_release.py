"""What was written against release 7f02eb7, or stored by it, keeps working.

Its stubs, settings file and resume journal are tested beside the code that reads them.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from sfumato.pipeline import Engine, Mode
from tests.pipeline.scenes import difference, embedding, protect

ROOT = Path(__file__).parents[2]
BUNDLE = "runtime/sfumato/runtime/default"
ENROL = """
import sys, numpy as np
from sfumato.pipeline import Mode, Protector
protector, faces = Protector("k", backend="cpu"), np.load(sys.argv[1])
np.save(sys.argv[1], [[protector.protect(f, mode=m).faces[0].crop for f in faces] for m in Mode])
"""


def run_in(tree, *arguments):
    path = os.pathsep.join(str(package.parent) for package in tree.glob("*/sfumato"))
    environment = os.environ | {"PYTHONPATH": path}
    return subprocess.check_output([sys.executable, *arguments], env=environment, cwd=tree)


@pytest.fixture(scope="module")
def surfaces(release):
    script = Path(__file__).with_name("surface.py")
    then, now = (json.loads(run_in(tree, script)) for tree in (release, ROOT))
    assert Path(then["from"]).is_relative_to(release) and len(then["calls"]) > 40
    return then, now


def test_every_name_field_member_and_choice_is_still_there(surfaces):
    then, now = surfaces
    assert set(then["facts"]) - set(now["facts"]) == set()


def test_every_call_and_command_line_still_means_the_same(surfaces):
    then, now = (surface["calls"] for surface in surfaces)
    breaks = [f"{call} is gone" for call in then.keys() - now.keys()]
    for call in then.keys() & now.keys():
        for name, (position, default, required) in then[call].items():
            new_position, new_default, now_required = now[call].get(name, ("gone", "gone", True))
            if position not in (None, new_position) or default not in (None, new_default):
                breaks.append(f"{call}: {name} was {position, default}")
            elif new_position == "gone" or (now_required and not required):
                breaks.append(f"{call}: {name} is gone, or now required")
        added = (name for name in now[call].keys() - then[call].keys() if now[call][name][2])
        breaks += [f"{call}: {name} is new and required" for name in added]
    assert breaks == []


def test_every_make_target_is_still_there(release):
    def targets(tree):
        rules = "".join(p.read_text() for p in (tree / "Makefile", *tree.glob("*.mk")))
        rules += (tree / "training/bundle.mk").read_text()
        return set(re.findall(r"^([a-z-]+):", rules, re.MULTILINE))

    assert {"demo", "gpu-pack", "bundle"} <= targets(release) <= targets(ROOT)


@pytest.fixture(scope="module")
def enrolled(release, portraits, tmp_path_factory):
    """The release's own crops of three faces, for each of its modes."""
    file = tmp_path_factory.mktemp("enrolled") / "faces.npy"
    np.save(file, portraits[3:])
    run_in(release, "-c", ENROL, file)
    return dict(zip((Mode.IDENTITY, Mode.GENDER, Mode.BOTH), np.load(file), strict=True))


def test_the_released_bundle_draws_the_crops_that_it_drew(release, enrolled, portraits):
    with Engine(release / BUNDLE, "cpu") as engine:
        engine.warm_up()
        for mode, crops in enrolled.items():
            for portrait, crop in zip(portraits[3:], crops, strict=True):
                today = protect(engine, portrait, mode=mode, key="k").faces[0].crop
                assert difference(today, crop) < 0.5


@pytest.mark.parametrize("mode", [Mode.IDENTITY, Mode.GENDER, Mode.BOTH])
def test_crops_enrolled_with_the_release_match_todays(engine, enrolled, portraits, mode):
    crops = [protect(engine, p, mode=mode, key="new").faces[0].crop for p in portraits]
    today, gallery = ([embedding(engine, crop) for crop in own] for own in (crops, enrolled[mode]))
    assert (np.array(gallery) @ np.array(today).T).argmax(1).tolist() == [3, 4, 5]


@pytest.mark.slow
def test_the_released_networks_open_as_checkpoints(release):
    from sfumato.models.catalogue import load_network
    from sfumato.runtime.bundle import open_bundle

    bundle = open_bundle(release / BUNDLE)
    for name, weights in bundle.manifest.networks.items():
        network = load_network(*bundle.weight_paths(name))
        assert sum(p.numel() for p in network.parameters()) == weights.parameters
