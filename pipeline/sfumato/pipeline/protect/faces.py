"""What a face can be on its way through a mode, and the two ways in which it can come out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from sfumato.pipeline.cache import Cache, new_serial
from sfumato.pipeline.geometry import chain
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.options import Options
from sfumato.pipeline.results import Reason
from sfumato.pipeline.track import Tracked
from sfumato.runtime.backend import Buffer

# A network that changes a crop by less than this, on average, has protected nothing.
LEAST_CHANGE = 1e-4


class Likeness(Enum):
    """How a look should stand to the real face."""

    ANY = auto()
    UNLIKE = auto()
    SUITED = auto()  # To the body under it.


@dataclass(frozen=True, eq=False, repr=False)
class Subject:
    """A face that is fit to be protected. `seed` chooses its look and its SAN member.

    A `uniform` face is drawn as all others with its seed are, whatever its layout and pose.
    The look of a `shaped` one takes on its features before it is drawn.
    An empty `second` embedding is read from `view`, if it is needed.
    """

    face: Tracked
    to_crop: np.ndarray
    embedding: np.ndarray
    labels: np.ndarray
    seed: bytes
    second: np.ndarray
    view: Buffer
    uniform: bool
    likeness: Likeness
    shaped: bool

    def detached(self, options: Options | None = None) -> "Subject":
        """The same without its frame and its track's cache, for use after they have moved on."""
        blank = np.empty((0, 0, 3), np.uint8)
        picture = replace(
            self.face.picture, image=blank, frame=None, still=True, regions=None, combed=None
        )
        picture = replace(picture, options=options) if options else picture
        face = replace(self.face, picture=picture, reading=Reason.LOST, view=None, cache=Cache())
        return replace(self, face=face)


@dataclass(frozen=True, eq=False, repr=False)
class VirtualFace:
    """A look in one pose, as DisenNet's inputs."""

    inputs: dict[str, Buffer]
    serial: int = field(default_factory=new_serial)

    @property
    def crop(self) -> Buffer:
        return self.inputs["crop"]


@dataclass(frozen=True, eq=False, repr=False)
class PosedFace:
    subject: Subject
    virtual: VirtualFace


@dataclass(frozen=True, eq=False, repr=False)
class Masked:
    face: Tracked
    reason: Reason = Reason.MODEL_FAULT


@dataclass(frozen=True, eq=False, repr=False)
class Protected:
    """Made by a mode's last step, once it has checked its result. `crop` is uint8 RGB."""

    subject: Subject
    crop: np.ndarray

    @property
    def face(self) -> Tracked:
        return self.subject.face


@dataclass(frozen=True, eq=False, repr=False)
class NewHead(Protected):
    """A generated crop, and the virtual face that it was drawn on. `serial` is the crop's."""

    virtual: VirtualFace
    serial: int = field(default_factory=new_serial, kw_only=True)


@dataclass(frozen=True, eq=False, repr=False)
class Retouched(Protected):
    """The real photo, changed. With `all_members`, also each SAN member's version."""

    member_crops: tuple[np.ndarray, ...]


Outcome = Protected | Masked


def real_crops(kit: Kit, subjects: Sequence[Subject], side: int, view: float = 1.0) -> Buffer:
    """The real faces, aligned, at `side` pixels and `view` times as wide as a crop."""
    reframed = kit.framing.from_crop(side, view)
    frames = [subject.face.picture.frame for subject in subjects]
    return kit.cut(frames, [chain(subject.to_crop, reframed) for subject in subjects], side)
