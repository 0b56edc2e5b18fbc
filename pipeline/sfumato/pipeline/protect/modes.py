"""The table of modes. No stage asks which mode it is in: each reads its row here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from sfumato.pipeline.kit import Kit
from sfumato.pipeline.options import Mode
from sfumato.pipeline.protect import gender, hider, pseudonym
from sfumato.pipeline.protect.faces import Likeness
from sfumato.pipeline.protect.reuse import reusing
from sfumato.pipeline.protect.virtual import own_layout, pose, real_layout

# Gives one answer for each face: `Masked`, or what the next step takes. The first takes `Subject`s.
Step = Callable[[Kit, Sequence[Any]], Sequence[Any]]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """
    Attributes:
        steps: In order. A face is masked unless the last one makes it `Protected`.
        graphs: A bundle offers the mode if it has them all. With `labels`, those are read.
        new_head: Its first step yields `PosedFace` faces, and it takes `background="replace"`.
        takes_members: It takes `member` and `all_members`.
        takes_effort: Its last step can refine a face.
        keyed: Its faces match only under their key. So it needs one that lasts, takes no blend
            with the real face, and gives all crops of a key one virtual face.
        likeness: How its looks stand to the real faces.
        salt: Mixed into its looks, so that they differ from other modes'.
    """

    steps: tuple[Step, ...]
    graphs: frozenset[str]
    new_head: bool = False
    takes_members: bool = False
    takes_effort: bool = False
    keyed: bool = False
    likeness: Likeness = Likeness.ANY
    salt: str = ""


_HIDER = frozenset({"parser", "styles", "mapper", "generator", "attributes", "disennet"})
_SAN = frozenset({"labels", "san0"})

MODES = {
    Mode.IDENTITY: Recipe(
        steps=(partial(pose, real_layout), partial(reusing, hider.hide)),
        graphs=_HIDER,
        new_head=True,
        takes_effort=True,
        likeness=Likeness.UNLIKE,
    ),
    Mode.GENDER: Recipe(
        steps=(gender.retouch,),
        graphs=_SAN,
        takes_members=True,
        salt="gender",
    ),
    Mode.BOTH: Recipe(
        steps=(partial(pose, own_layout), gender.draw_neutral, gender.retouch_drawn),
        graphs=_HIDER | _SAN | {"neutral"},
        new_head=True,
        salt="both",
    ),
    Mode.PSEUDONYM: Recipe(
        steps=(partial(pose, real_layout), partial(reusing, pseudonym.hide)),
        graphs=_HIDER | {"encoder2", "pseudonym"},
        new_head=True,
        takes_effort=True,
        keyed=True,
        likeness=Likeness.SUITED,
        salt="pseudonym",
    ),
}
