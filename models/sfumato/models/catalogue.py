"""Loads a checkpoint of any network."""

from pathlib import Path

from sfumato.models.classifiers import Classifiers
from sfumato.models.detector import Detector
from sfumato.models.disennet import DisenNet
from sfumato.models.encoder import IdentityEncoder
from sfumato.models.generator import Generator
from sfumato.models.mapper import Mapper
from sfumato.models.mesh import FaceMesh
from sfumato.models.network import CheckpointError, Network, read_notes
from sfumato.models.paper.arcface import ArcFace
from sfumato.models.paper.disennet import FullDisenNet
from sfumato.models.paper.mapper import ResNetMapper
from sfumato.models.paper.san import PaperSan
from sfumato.models.paper.stylegan2 import StyleGan2
from sfumato.models.parser import Parser
from sfumato.models.san import San
from sfumato.models.space import IdentitySpace
from sfumato.models.traits import Traits
from sfumato.models.verifier import Verifier
from sfumato.models.youth import Youth

_COMPACT = (Detector, DisenNet, Generator, IdentityEncoder, Mapper, Parser, Classifiers, San)
_PAPER = (ArcFace, FullDisenNet, PaperSan, ResNetMapper, StyleGan2)
_KINDS: tuple[type[Network], ...] = (
    *_COMPACT,
    *_PAPER,
    Verifier,
    FaceMesh,
    IdentitySpace,
    Youth,
    Traits,
)


def load_network(*shards: Path) -> Network:
    name = read_notes(shards[0]).get("network")
    for kind in _KINDS:
        if kind.__name__ == name:
            return kind.load(*shards)
    raise CheckpointError(f"{shards[0]} holds no network that this version knows: {name!r}")
