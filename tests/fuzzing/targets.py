"""Each parser's check, its seeds, and the modules whose branches guide atheris."""

from tests.fuzzing import files, requests

TARGETS = {
    "requests": (requests.check, requests.SEEDS, ["server.wire", "server.requests", "media.codec"]),
    "manifests": (files.check_manifest, files.MANIFESTS, ["runtime.bundle", "pipeline.framing"]),
    "journals": (files.check_journal, files.JOURNALS, ["clients.files"]),
    "pairs": (files.check_pairs, files.PAIRS, ["training.listings"]),
    "labels": (files.check_labels, files.LABELS, ["training.listings"]),
}
