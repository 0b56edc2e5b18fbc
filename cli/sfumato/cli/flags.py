"""Flags that several commands share."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

from sfumato.cli.errors import CommandError
from sfumato.clients.text import printable
from sfumato.pipeline import options as choices
from sfumato.runtime.backends import BACKENDS

if TYPE_CHECKING:
    from sfumato import clients

_LOOK, _ENGINE, _SERVER = "Protection", "Engine", "Server"


def known_backend(name: str | None) -> str | None:
    if name not in (None, *BACKENDS):
        raise BadParameter(f"choose from {', '.join(BACKENDS)}")
    return name


Mode = Annotated[choices.Mode, Option(help="What to hide.", rich_help_panel=_LOOK)]
Output = Annotated[
    choices.Output,
    Option(help="A crop for each face, or the whole picture.", rich_help_panel=_LOOK),
]
Effort = Annotated[
    choices.Effort,
    Option(help="high refines each face, which then matches better.", rich_help_panel=_LOOK),
]
Key = Annotated[
    str,
    Option(
        envvar="SFUMATO_KEY",
        metavar="SECRET",
        show_default=False,
        help="Chooses looks and pseudonyms. Prefer the variable: a shell keeps command lines.",
        rich_help_panel=_LOOK,
    ),
]
AllowWeakKey = Annotated[
    bool,
    Option(
        "--allow-weak-key",
        help="Make pseudonyms under a short key or none, for a gallery that was made so. A server "
        "must allow it too.",
        rich_help_panel=_LOOK,
    ),
]
GalleryId = Annotated[
    str,
    Option(
        envvar="SFUMATO_GALLERY_ID",
        metavar="ID",
        show_default=False,
        help="Stop unless the faces will match the gallery with this id, as its report gives it.",
        rich_help_panel=_LOOK,
    ),
]
Strength = Annotated[
    float, Option(help="From 0 to 1. Under 1 blends in the real face.", rich_help_panel=_LOOK)
]
Background = Annotated[
    choices.Background | None,
    Option(
        help="What surrounds a new head. Default: keep in frames, replace in crops.",
        rich_help_panel=_LOOK,
    ),
]
Mask = Annotated[
    choices.Mask,
    Option(help="How a face that cannot be protected is covered.", rich_help_panel=_LOOK),
]
Cover = Annotated[
    choices.Cover,
    Option(help="face keeps the real hair. For pseudonym frames only.", rich_help_panel=_LOOK),
]
Rotation = Annotated[
    int,
    Option(
        help="Degrees clockwise that bring an untagged picture upright: 0, 90, 180 or 270.",
        rich_help_panel=_LOOK,
    ),
]
SubjectId = Annotated[
    str,
    Option(show_default=False, help="Give every face this subject's look.", rich_help_panel=_LOOK),
]
Bundle = Annotated[
    str | None,
    Option(
        help="A bundle's folder or Hugging Face repo id. Default: the one in the package.",
        rich_help_panel=_ENGINE,
    ),
]
Backend = Annotated[
    str,
    Option(
        metavar="NAME",
        callback=known_backend,
        help=f"One of {', '.join(BACKENDS)}. With --server, what the server must be using.",
        rich_help_panel=_ENGINE,
    ),
]
SmallestFace = Annotated[
    int | None,
    Option(
        metavar="PX",
        min=8,
        max=512,
        help="The smallest face to search for. Smaller is slower. Not with --server.",
        rich_help_panel=_ENGINE,
    ),
]
Server = Annotated[
    str | None, Option(metavar="HOST:PORT", help="The server to use.", rich_help_panel=_SERVER)
]
TokenFile = Annotated[
    Path | None,
    Option(help="A file that holds the token. Default: SFUMATO_TOKEN.", rich_help_panel=_SERVER),
]
Tls = Annotated[
    bool, Option("--tls", help="Use TLS with the public roots.", rich_help_panel=_SERVER)
]
TlsCa = Annotated[
    Path | None, Option(help="Use TLS and trust this PEM file.", rich_help_panel=_SERVER)
]
TlsCert = Annotated[
    Path | None, Option(help="This client's certificate, for mutual TLS.", rich_help_panel=_SERVER)
]
TlsKey = Annotated[Path | None, Option(help="The key of --tls-cert.", rich_help_panel=_SERVER)]
AllowInsecure = Annotated[
    bool,
    Option(
        "--allow-insecure",
        help="Send real faces and the token in clear to a host beyond loopback.",
        rich_help_panel=_SERVER,
    ),
]
Proxy = Annotated[
    str | None,
    Option(
        metavar="URL",
        help="An HTTP proxy for a host beyond loopback. Default: the environment's, with TLS only.",
        rich_help_panel=_SERVER,
    ),
]


def chosen_options(
    mode: choices.Mode,
    output: choices.Output,
    key: str,
    strength: float,
    background: choices.Background | None,
    rotation: int,
    subject_id: str,
    mask: choices.Mask = choices.Mask.SOFT,
    effort: choices.Effort = choices.Effort.NORMAL,
    gallery_id: str = "",
    cover: choices.Cover = choices.Cover.HEAD,
) -> choices.Options:
    return choices.Options(
        mode=mode,
        output=output,
        key=os.fsencode(key),
        strength=strength,
        background=background,
        rotation=rotation,
        subject_id=subject_id,
        mask=mask,
        effort=effort,
        gallery_id=gallery_id.strip(),
        cover=cover,
    )


@dataclass(frozen=True)
class Remote:
    """The server flags, as given."""

    server: str | None
    token_file: Path | None
    tls: bool
    tls_ca: Path | None
    tls_cert: Path | None
    tls_key: Path | None
    allow_insecure: bool
    proxy: str | None

    def __post_init__(self) -> None:
        if self.server is None and (self.token_file or self._secure or self.proxy):
            raise CommandError("the token, TLS and proxy flags need --server")

    @property
    def _secure(self) -> bool:
        return any((self.tls, self.tls_ca, self.tls_cert, self.tls_key))

    def client_arguments(self) -> dict[str, Any]:
        """For `Client` and `AsyncClient`."""
        from sfumato import clients

        token = os.environ.get("SFUMATO_TOKEN")
        if self.token_file:
            token = self.token_file.read_text("utf-8-sig", "replace")
            if len(token.split()) != 1:
                raise CommandError(f"{self.token_file} must hold one token, and no tenant's name")
        tls = clients.Tls(ca=self.tls_ca, cert=self.tls_cert, key=self.tls_key)
        return {
            "target": self.server,
            "token": token,
            "tls": tls if self._secure else None,
            "allow_insecure": self.allow_insecure,
            "proxy": self.proxy,
        }


@contextmanager
def service_errors() -> Iterator[None]:
    """Ends the command with one line if a call fails."""
    from sfumato.clients import ServiceError

    try:
        yield
    except ServiceError as error:
        raise CommandError(printable(error)) from error


def check_server(info: "clients.ServerInfo", backend: str, bundle: str | None) -> None:
    """Stops before any picture is sent if the server would not do what the flags ask for."""
    if bundle is not None:
        raise CommandError("--bundle cannot be used with --server: the server has its own")
    if backend not in ("auto", info.backend):
        raise CommandError(f"the server uses the {info.backend} back end, not {backend}")


def note_missing_key(options: choices.Options, allow_weak_key: bool) -> None:
    """The server judges keys, but one that allows a keyless gallery takes a forgotten key too."""
    if options.mode is choices.Mode.PSEUDONYM and not (options.key or allow_weak_key):
        warnings.warn(
            "SFUMATO_KEY is not set. If this gallery has no key, say so with --allow-weak-key",
            stacklevel=1,
        )


def for_client(options: choices.Options, **encoding: Any) -> "clients.Options":
    from sfumato import clients

    # A client asks for visits by giving `stream` a function that takes them.
    shared = {name: value for name, value in vars(options).items() if name != "visits"}
    return clients.Options(**shared, **encoding)
