"""What a caller can ask for."""

from dataclasses import dataclass, field
from enum import StrEnum

from sfumato.pipeline.errors import InputError


class Mode(StrEnum):
    IDENTITY = "identity"
    GENDER = "gender"
    BOTH = "both"
    PSEUDONYM = "pseudonym"


class Effort(StrEnum):
    """`high` refines each face so that it matches better, at about sixty times the work."""

    NORMAL = "normal"
    HIGH = "high"


class Output(StrEnum):
    CROPS = "crops"
    FRAME = "frame"


class Background(StrEnum):
    """What surrounds a new head: the picture's own background, or the generated one."""

    KEEP = "keep"
    REPLACE = "replace"


class Mask(StrEnum):
    """What covers a face that cannot be protected: an oval veil, or a grey box."""

    SOFT = "soft"
    BOX = "box"


class Cover(StrEnum):
    """What is replaced in a scene: the whole head, or the face under the real hair."""

    HEAD = "head"
    FACE = "face"


_KINDS = {kind.__name__.lower(): kind for kind in (Mode, Output, Background, Mask, Effort, Cover)}


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to protect a picture. Enum fields also take their names as strings.

    Attributes:
        strength: 1 hides fully; less blends in the real face's appearance.
        background: `None` keeps it in `frame` output and replaces it in crops. The `gender`
            mode draws no new head, and always keeps it.
        key: Chooses the looks and the pseudonyms, together with the engine's secret.
        subject_id: Gives every face in the picture that subject's look, in any stream or file.
        rotation: Degrees clockwise that bring the picture upright. Boxes and composed frames
            stay in the orientation in which the picture came.
        member: The SAN member to use in `gender` mode, from 0. `None` lets the key choose.
        all_members: Also return one crop for each SAN member.
        visits: In a stream, also report each track when it ends, and every minute while it lasts.
            In `frame` output, also as soon as it has a crop, or a much better one.
        effort: For the `identity` and `pseudonym` modes. With `visits`, it is spent on them alone.
        gallery_id: That of the gallery which the faces are to match. If theirs would differ, the
            picture is refused.
        cover: `face` is for the `pseudonym` mode, where the background is kept.
    """

    mode: Mode = Mode.IDENTITY
    output: Output = Output.CROPS
    strength: float = 1.0
    background: Background | None = None
    key: bytes | str = field(default=b"", repr=False)
    subject_id: str = field(default="", repr=False)
    rotation: int = 0
    member: int | None = None
    all_members: bool = False
    mask: Mask = Mask.SOFT
    visits: bool = False
    effort: Effort = Effort.NORMAL
    gallery_id: str = ""
    cover: Cover = Cover.HEAD

    def __post_init__(self) -> None:
        for name, kind in _KINDS.items():
            value = getattr(self, name)
            if value is None and name == "background":
                continue
            if value not in list(kind):
                raise InputError(f"{name} must be one of {', '.join(kind)}, not {value!r}")
            object.__setattr__(self, name, kind(value))
        if not 0 <= self.strength <= 1:
            raise InputError(f"strength must be from 0 to 1, not {self.strength}")
        if self.rotation not in (0, 90, 180, 270):
            raise InputError(f"rotation must be 0, 90, 180 or 270 degrees, not {self.rotation}")

    @property
    def refines_faces(self) -> bool:
        return self.effort is Effort.HIGH and not self.visits

    @property
    def keeps_background(self) -> bool:
        if self.background is None:
            return self.output is Output.FRAME or self.mode is Mode.GENDER
        return self.background is Background.KEEP
