"""Checks a request's options, and turns them into the pipeline's."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from sfumato.pipeline.engine import Engine
from sfumato.pipeline.errors import InputError
from sfumato.pipeline.options import Options
from sfumato.server.access.rights import Rights
from sfumato.v1 import sfumato_pb2 as pb


@dataclass(frozen=True)
class RequestOptions:
    """The pipeline's options, and the form of the reply."""

    pipeline: Options
    encoding: Literal["jpeg", "png", "raw"]
    jpeg_quality: int


def read_options(message: pb.Options, rights: Rights, engine: Engine) -> RequestOptions:
    own = Options(
        mode=choice(pb.Mode, message.mode, "identity"),
        output=choice(pb.Output, message.output, "crops"),
        strength=message.strength if message.HasField("strength") else 1.0,
        background=choice(pb.Background, message.background, None),
        key=message.key,
        subject_id=message.subject_id,
        rotation=message.rotation,
        member=message.member if message.HasField("member") else None,
        all_members=message.all_members,
        mask=choice(pb.Mask, message.mask, "soft"),
        visits=message.visits,
        effort=choice(pb.Effort, message.effort, "normal"),
        cover=choice(pb.Cover, message.cover, "head"),
    )
    rights.check(own)
    # Before the salt, which would make any key look strong. The gallery id is slow to check, and
    # is left to the engine's thread.
    engine.check(own)
    if message.jpeg_quality > 100:
        raise InputError(f"jpeg_quality must be from 1 to 100, not {message.jpeg_quality}")
    return RequestOptions(
        replace(own, key=rights.salt + message.key, gallery_id=message.gallery_id),
        choice(pb.Encoding, message.encoding, "jpeg"),
        message.jpeg_quality or 90,
    )


def choice(kind: Any, number: int, default: str | None) -> Any:
    """An enum value's last word, in lower case. One from a newer contract is refused."""
    if number not in kind.values():
        raise InputError(f"{number} is not a {kind.DESCRIPTOR.name} that this server knows")
    return kind.Name(number).rpartition("_")[2].lower() if number else default
