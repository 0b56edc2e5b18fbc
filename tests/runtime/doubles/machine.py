"""What the tests of the GPU back ends share."""

from dataclasses import replace
from importlib import import_module

from sfumato.runtime.bundle import open_bundle
from sfumato.runtime.gpu import buckets


def small_buckets(patch, canvases=((256, 256),)):
    patch.setattr(buckets, "BATCHES", (1, 4))
    patch.setattr(buckets, "CANVASES", canvases)
    patch.setattr(buckets, "MOST_PIXELS", 4 * 256 * 256)


def only(*graphs):
    """The default bundle, cut down to some graphs."""
    bundle = open_bundle()
    kept = {name: bundle.manifest.graphs[name] for name in graphs}
    return replace(bundle, manifest=bundle.manifest.model_copy(update={"graphs": kept}))


def build_engines(bundle):
    told = []
    return import_module("sfumato.export.engines").build_engines(bundle, told.append), told


def failures(comparisons):
    comparisons = list(comparisons)
    assert comparisons
    return [comparison for comparison in comparisons if not comparison.passed]
