"""What a release enrolled or trained keeps working."""

import numpy as np
import pytest

from sfumato.pipeline import Engine, Mode
from tests.pipeline.scenes import difference, embedding, protect
from tests.release.trees import run_in

BUNDLE = "runtime/sfumato/runtime/default"
ENROL = """
import sys, numpy as np
from sfumato.pipeline import Mode, Protector
protector, faces = Protector("k", backend="cpu"), np.load(sys.argv[1])
results = [[protector.protect(f, mode=m, aligned=True) for f in faces] for m in Mode]
np.save(sys.argv[1], [[result.faces[0].crop for result in row] for row in results])
"""


@pytest.fixture(scope="module")
def enrolled(release, portraits, tmp_path_factory):
    """The release's own crops of three faces, for each of its modes."""
    file = tmp_path_factory.mktemp("enrolled") / "faces.npy"
    np.save(file, portraits[3:])
    run_in(release, "-c", ENROL, file)
    return dict(zip((Mode.IDENTITY, Mode.GENDER, Mode.BOTH), np.load(file), strict=True))


def test_the_released_bundle_draws_the_crops_that_it_drew(release, enrolled, portraits):
    with Engine(release / BUNDLE, "cpu", lazy=True) as engine:
        engine.warm_up()
        for mode, crops in enrolled.items():
            for portrait, crop in zip(portraits[3:], crops, strict=True):
                today = protect(engine, portrait, aligned=True, mode=mode, key="k").faces[0].crop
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

    bundle = open_bundle(release / BUNDLE, as_stored=True)
    for name, weights in bundle.manifest.networks.items():
        network = load_network(*bundle.weight_paths(name))
        assert sum(p.numel() for p in network.parameters()) == weights.parameters
