"""Bundles with random weights, for timing a profile. They protect nobody."""

import tempfile
from pathlib import Path

import torch

from sfumato.export.bundling import export_bundle
from sfumato.models.catalogue import load_network
from sfumato.models.network import Network
from sfumato.models.paper.arcface import ArcFace
from sfumato.models.paper.disennet import FullDisenNet
from sfumato.models.paper.mapper import ResNetMapper
from sfumato.models.paper.san import PaperSan
from sfumato.models.paper.stylegan2 import StyleGan2
from sfumato.runtime.alignment import MATCHER_SIZE
from sfumato.runtime.bundle import open_bundle


def untrained_networks(profile: str) -> dict[str, Network]:
    """The default bundle's networks, with random ones wherever `profile` has its own.

    The detector, its verifier and the parser stay trained, so faces are found and every stage runs.
    """
    bundle = open_bundle()
    networks = {name: load_network(*bundle.weight_paths(name)) for name in bundle.manifest.networks}
    if profile == "paper":
        networks.pop("traits", None)  # They read the compact encoder's features.
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            generator = StyleGan2()
            mapper = ResNetMapper(networks["parser"].config["classes"], generator.style_count)
            encoder = ArcFace().eval()
            features = encoder.middle(torch.zeros(1, 3, MATCHER_SIZE, MATCHER_SIZE)).shape[1]
            networks |= {
                "generator": generator,
                "mapper": mapper,
                "encoder": encoder,
                "san": PaperSan(features),
                "disennet": FullDisenNet(),
            }
    return {name: network.eval().requires_grad_(False) for name, network in networks.items()}


def untrained_bundle(out: Path, profile: str) -> None:
    with tempfile.TemporaryDirectory() as work:
        for name, network in untrained_networks(profile).items():
            network.save(Path(work, f"{name}.safetensors"))
        export_bundle(Path(work), out, f"{profile}-untrained")
