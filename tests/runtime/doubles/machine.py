"""What the tests of the GPU back ends share."""

from dataclasses import replace
from importlib import import_module

from sfumato.export.order import BuildOrder
from sfumato.runtime.bundle import open_bundle
from sfumato.runtime.gpu import buckets
from sfumato.runtime.gpu.features import FEATURES


def small_buckets(patch, canvases=((256, 256),)):
    patch.setattr(buckets, "BATCHES", (1, 4))
    patch.setattr(buckets, "CANVASES", canvases)
    patch.setattr(buckets, "MOST_PIXELS", 4 * 256 * 256)


def only(*graphs, of=None):
    """A bundle, or the default one, cut down to some graphs."""
    bundle = of or open_bundle()
    kept = {name: bundle.manifest.graphs[name] for name in graphs}
    return replace(bundle, manifest=bundle.manifest.model_copy(update={"graphs": kept}))


def build_engines(bundle, features=FEATURES, batches=(), canvases=(), level=1):
    """Each graph's parity, and what was built, without the progress before each."""
    told, order = [], BuildOrder(frozenset(features), batches, canvases, level)
    parity, _ = import_module("sfumato.export.engines").build_engines(bundle, order, told.append)
    return parity, [line.partition(" building the ")[2] for line in told]


def failures(comparisons):
    comparisons = list(comparisons)
    assert comparisons
    return [comparison for comparison in comparisons if not comparison.passed]
