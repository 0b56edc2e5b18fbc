"""Builds a bundle from a folder of checkpoints."""

import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

from rich.progress import track

from sfumato.export.int8 import generated_views, write_int8
from sfumato.export.onnx_graph import Constants, export_graph, shapes_of
from sfumato.export.weights import Location, digest, write_shards
from sfumato.models.catalogue import load_network
from sfumato.models.graphs import build_graphs
from sfumato.models.network import read_notes
from sfumato.models.paper.disennet import FullDisenNet
from sfumato.runtime import manifest
from sfumato.runtime.alignment import ARCFACE_XY, CROP_SIZE
from sfumato.runtime.backends.torch_cpu import TorchCpuBackend
from sfumato.runtime.bundle import Bundle, checksum, open_bundle
from sfumato.runtime.errors import BundleError
from sfumato.runtime.parity import Reference, in_order, worst

NETWORKS = ("detector", "encoder", "parser", "mapper", "generator", "disennet")
_OPTIONAL = ("verifier", "mesh", "san", "encoder2", "space", "youth", "traits")
_PSEUDONYM_SPACE = ("encoder", "encoder2", "space")
_TOLERANCE = 2e-3
_INT8 = "encoder-int8.onnx"
_CARD = "MODEL_CARD.md"
_SHARED_TERMS = {
    "mesh": "MediaPipe's face mesh (Google), Apache-2.0",
    "detector": "Fine-tuned from YuNet (Shiqi Yu and others), BSD-3-Clause; "
    "the terms of the photos apply",
    "verifier": "Fine-tuned from YuNet and from timm's ResNet-18, Apache-2.0; "
    "the terms of ImageNet and of the photos apply",
}
_LICENCES = {
    "compact": {
        **_SHARED_TERMS,
        "generator": "Pruned from MobileStyleGAN (Sergei Belousov), Apache-2.0; "
        "FFHQ and its StyleGAN2 teacher are non-commercial",
        "others": "Trained from random weights; the terms of the photos and teachers apply",
    },
    "paper": {
        **_SHARED_TERMS,
        "others": "The terms of the imported checkpoints and of the photos apply",
    },
}
_COMMANDS = {"compact": "make bundle", "paper": "sfumato train NETWORK --profile paper"}


def export_bundle(work: Path, out: Path, name: str = "compact") -> dict[str, float]:
    """Write the bundle and return each graph's parity error. On failure `out` is left as it was.

    Without a `san` checkpoint the bundle has no `gender` or `both` mode. Without `encoder2` and
    `space` it has no pseudonyms and no high effort. Without `youth` some looks are children,
    and without `traits` all are drawn blind.
    """
    for network in NETWORKS:
        if not (work / f"{network}.safetensors").is_file():
            raise BundleError(f"no {network} in {work}: run `sfumato train {network}` first")
    replaced = _files_to_replace(out)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export-") as scratch:
        errors = _build(work, Path(scratch), name)
        for path in replaced:
            path.unlink(missing_ok=True)
        for path in Path(scratch).iterdir():
            shutil.move(path, out / path.name)
    return errors


def _trained_options(work: Path) -> list[str]:
    """A detector for any roll needs a verifier, and an upright one gives way to the default's."""
    trained = [name for name in _OPTIONAL if (work / f"{name}.safetensors").is_file()]
    if ("encoder2" in trained) != ("space" in trained):
        missing = "space" if "encoder2" in trained else "encoder2"
        raise BundleError(f"no {missing} in {work}: run `sfumato train {missing}` first")
    if not load_network(work / "detector.safetensors").config["any_roll"]:
        return [name for name in trained if name != "verifier"]
    if "verifier" not in trained:
        raise BundleError(f"no verifier in {work}: run `sfumato train verifier` first")
    return trained


def _files_to_replace(out: Path) -> list[Path]:
    """The files of the bundle already in `out`. Anything else, such as a model card, stays."""
    described = out / manifest.MANIFEST_NAME
    if described.is_file():
        return [
            out / name
            for name in manifest.Manifest.model_validate_json(described.read_bytes()).sha256
        ]
    if out.exists() and any(path.name != _CARD for path in out.iterdir()):
        raise BundleError(f"{out} holds other files and is not a bundle: choose an empty folder")
    return []


def _build(work: Path, folder: Path, name: str) -> dict[str, float]:
    locations: dict[str, Location] = {}
    networks, weights = {}, {}
    for key in (*NETWORKS, *_trained_options(work)):
        checkpoint = work / f"{key}.safetensors"
        notes = read_notes(checkpoint)
        placed = write_shards(key, load_network(checkpoint), folder, notes)
        locations |= placed
        files = tuple(dict.fromkeys(place.file for place in placed.values()))
        networks[key] = load_network(*(folder / file for file in files))
        count = sum(parameter.numel() for parameter in networks[key].parameters())
        weights[key] = manifest.Weights(
            files=files, parameters=count, training=json.loads(notes.get("position", "{}"))
        )

    graphs, described = build_graphs(networks), {}
    constants = Constants(folder / "constants.bin")
    for key, graph in track(graphs.items(), "exporting"):
        model = export_graph(graph, locations)
        constants.take_from(model.graph)
        (folder / f"{key}.onnx").write_bytes(model.SerializeToString())
        described[key] = manifest.Graph(
            file=f"{key}.onnx",
            inputs=shapes_of(list(model.graph.input)),
            outputs=shapes_of(list(model.graph.output)),
        )

    profile = "paper" if isinstance(networks["disennet"], FullDisenNet) else "compact"
    if profile == "compact":
        faces = generated_views(graphs["styles"], graphs["generator"])
        if write_int8(folder / described["encoder"].file, folder / _INT8, faces):
            described["encoder"] = described["encoder"].model_copy(update={"int8_file": _INT8})
    checksums = {path.name: checksum(path) for path in sorted(folder.iterdir())}
    content = manifest.Manifest(
        format_version=manifest.FORMAT_VERSION,
        name=name,
        version=manifest.version_of(checksums),
        profile=profile,
        alignment=manifest.Alignment(
            crop_rule="ffhq", crop_size=CROP_SIZE, matcher_template_xy=ARCFACE_XY.tolist()
        ),
        graphs=described,
        networks=weights,
        sha256=checksums,
        licences=_LICENCES[profile],
        training_command=_COMMANDS[profile],
        pseudonym_space=digest(networks[n] for n in _PSEUDONYM_SPACE)
        if "space" in networks
        else "",
    )
    (folder / manifest.MANIFEST_NAME).write_text(content.model_dump_json(indent=1) + "\n", "utf-8")
    return check_parity(open_bundle(folder))


def check_parity(bundle: Bundle) -> dict[str, float]:
    """How far each ONNX graph is from its torch module, at two batch sizes."""
    reference, modules, errors = Reference(bundle), TorchCpuBackend(bundle), {}
    for graph in in_order(bundle):
        probe, run = reference.probe(graph), partial(modules.run, graph)
        found = worst(c for rows in (1, 3) for c in reference.compare(probe, run, rows, _TOLERANCE))
        if not found.passed:
            raise BundleError(f"{graph}: {found.subject} differs from torch by {found.error:.2g}")
        errors[graph] = found.error
    return errors
