"""The keys of the agent's file, each checked on its own. Messages never repeat a value."""

import difflib
import os
import re
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from sfumato.clients.connection import DEFAULT_TARGET
from sfumato.clients.edge.passwords import with_secrets
from sfumato.clients.edge.plan import Plan
from sfumato.clients.errors import RequestError
from sfumato.clients.requests import Options, options_message
from sfumato.media.errors import InputError
from sfumato.media.network import Trust

SECRET_HINT = "make one with: echo whsec_$(openssl rand -base64 32)"


def _path(text: str) -> Path:
    if not text.isprintable():
        raise ValueError("the path has a control character; put a Windows path in single quotes")
    return Path(os.path.expanduser(text))


def _file(text: str) -> Path:
    if not (os.access(path := _path(text), os.R_OK) and path.is_file()):
        raise ValueError(f"cannot read the file {path}")
    return path


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(rule)
        return text

    return AfterValidator(check)


def _in_contract(option: str) -> AfterValidator:
    """The contract alone lists the words that an option takes."""

    def check(word: Any) -> Any:
        try:
            options_message(Options(**{option: word}))
        except RequestError as error:
            raise ValueError(
                str(error).removeprefix(f"{option} ").rpartition(", not ")[0]
            ) from None
        return word

    return AfterValidator(check)


def _authorities(path: str) -> str:
    try:
        Trust(path).context()
    except OSError as error:
        raise ValueError(error.strerror) from None
    return path


_Secret = Annotated[str, AfterValidator(with_secrets)]
_Place = Annotated[str, Field(min_length=1), AfterValidator(lambda text: str(_path(text)))]
_File = Annotated[_Secret, AfterValidator(lambda text: str(_file(text)))]
_Authorities = Annotated[_File, AfterValidator(_authorities)]
_Address = Annotated[_Secret, _matching(r"\S+:\d{1,5}", "must be HOST:PORT")]
_HostName = Annotated[str, _matching(r"[\w.-]+", "must be host names, with no scheme or port")]
_WallToken = Annotated[
    _Secret, _matching(r"[!-~]{16,}", "must be 16 or more ASCII characters, with no spaces")
]
# Base64 of at least the 24 bytes that the specification asks for.
_SigningSecret = Annotated[
    _Secret,
    _matching(
        r"whsec_([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2}(==)?|[A-Za-z0-9+/]{3}=?)?",
        f"must be whsec_ and 24 or more bytes in base64; {SECRET_HINT}",
    ),
]
_OneOrMore = BeforeValidator(lambda value: [value] if type(value) is str else value)
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class ServerTable(_Table):
    address: _Address = DEFAULT_TARGET
    token: Annotated[_Secret, _matching(r"[ -~]*", "must be printable ASCII")] | None = None
    tls: bool = False
    tls_ca: _File | None = None
    tls_cert: _File | None = None
    tls_key: _File | None = None
    allow_insecure: bool = False
    proxy: _Secret | None = None


class AgentTable(_Table):
    log: _Place | None = None
    metrics: _Address | None = None
    status_every_s: _Positive = 60
    http: _Address | None = None
    http_token: _WallToken | None = None
    http_hosts: Annotated[list[_HostName], _OneOrMore] = []
    http_cert: _File | None = None
    http_key: _File | None = None
    http_insecure: bool = False


class DefaultsTable(_Table):
    """The keys that [defaults] may give for every camera."""

    mode: Annotated[str, _in_contract("mode")] = Options.mode
    effort: Annotated[str, _in_contract("effort")] = Options.effort
    output: Annotated[str, _in_contract("output")] | None = None
    mask: Annotated[str, _in_contract("mask")] = Options.mask
    cover: Annotated[str, _in_contract("cover")] = Options.cover
    background: Annotated[str, _in_contract("background")] | None = None
    strength: Annotated[float, Field(ge=0, le=1)] = 1.0
    rotation: Literal[0, 90, 180, 270] = 0
    key: _Secret | None = None
    subject_id: str = ""
    gallery_id: str = ""
    source_ca: _Authorities | None = None
    source_insecure: bool = False
    out_ca: _Authorities | None = None
    out_insecure: bool = False
    fps: _Positive | None = None
    live: bool | None = None
    buffer_s: _Positive = Plan.buffer_s
    buffer_mb: _Positive = Plan.buffer_bytes / 1e6
    record: _Place | None = None
    segment_s: Annotated[_Positive, Field(ge=1)] = 300
    keep_days: _Positive | None = None
    keep_gb: _Positive | None = None
    report: _Place | None = None
    visits: _Place | None = None
    webhook: _Secret | None = None
    webhook_secret: _SigningSecret | None = None
    webhook_ca: _Authorities | None = None
    webhook_insecure: bool = False
    spool: _Place = "spool"
    spool_mb: _Positive = 100


class CameraTable(DefaultsTable):
    name: Annotated[
        str,
        AfterValidator(lambda text: unicodedata.normalize("NFC", text)),
        _matching(
            r'(?!\.)[^\x00-\x1f/\\:*?"<>|]{1,50}',
            'must suit a file: 1 to 50 characters, no leading dot, and none of / \\ : * ? " < > |',
        ),
    ]
    source: Annotated[
        _Secret, BeforeValidator(lambda value: str(value) if type(value) is int else value)
    ]
    out: Annotated[list[_Secret], _OneOrMore] = []


class Document(_Table):
    server: dict[str, Any] = {}
    agent: dict[str, Any] = {}
    defaults: dict[str, Any] = {}
    camera: list[dict[str, Any]] = []


_T = TypeVar("_T", bound=_Table)


def checked(kind: type[_T], table: dict[str, Any], where: str) -> _T:
    try:
        return kind.model_validate(table)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            key, cause = str(fault["loc"][0]), fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "extra_forbidden":
                near = difflib.get_close_matches(key.lower(), list(kind.model_fields), 1)
                hint = f"did you mean {near[0]}?" if near else f"use {', '.join(kind.model_fields)}"
                cause = f"no such key; {hint}"
            elif (kind, key) == (Document, "camera"):
                cause = "start each camera with [[camera]]"
            faults.append(f"{where}{key}: {cause[0].lower()}{cause[1:]}")
        raise InputError("\n  ".join(faults)) from None
