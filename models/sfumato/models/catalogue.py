"""Loads a checkpoint of any network."""

from pathlib import Path

from sfumato.models.detector import Detector
from sfumato.models.disennet import DisenNet
from sfumato.models.encoder import IdentityEncoder
from sfumato.models.generator import Generator
from sfumato.models.mapper import Mapper
from sfumato.models.network import Network, read_notes
from sfumato.models.parser import Parser

_KINDS: tuple[type[Network], ...] = (Detector, DisenNet, Generator, IdentityEncoder, Mapper, Parser)


def load_network(*shards: Path) -> Network:
    name = read_notes(shards[0]).get("network")
    for kind in _KINDS:
        if kind.__name__ == name:
            return kind.load(*shards)
    raise ValueError(f"{shards[0]} holds no network that this version knows: {name!r}")
