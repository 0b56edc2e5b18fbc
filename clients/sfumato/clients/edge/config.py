"""The agent's TOML file. Messages name the key at fault, and never repeat its value."""

import difflib
import os
import re
import tomllib
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from sfumato.clients.camera import CameraError, check_camera, is_camera
from sfumato.clients.connection import DEFAULT_TARGET, Tls
from sfumato.clients.edge.passwords import with_secrets
from sfumato.clients.edge.plan import Plan, Recording
from sfumato.clients.edge.recorder import out_kind
from sfumato.clients.errors import RequestError
from sfumato.clients.report import check_lines_path
from sfumato.clients.requests import Options, options_message
from sfumato.clients.route import route_options
from sfumato.media import srt
from sfumato.media.errors import InputError
from sfumato.media.network import Trust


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
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _Server(_Table):
    address: _Address = DEFAULT_TARGET
    token: Annotated[_Secret, _matching(r"[ -~]*", "must be printable ASCII")] | None = None
    tls: bool = False
    tls_ca: _File | None = None
    tls_cert: _File | None = None
    tls_key: _File | None = None
    allow_insecure: bool = False
    proxy: _Secret | None = None


class _Agent(_Table):
    log: _Place | None = None
    metrics: _Address | None = None
    status_every_s: _Positive = 60


class _Shared(_Table):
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


class _Camera(_Shared):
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
    out: Annotated[
        list[_Secret], BeforeValidator(lambda value: [value] if type(value) is str else value)
    ] = []


class _Document(_Table):
    server: dict[str, Any] = {}
    agent: dict[str, Any] = {}
    defaults: dict[str, Any] = {}
    camera: list[dict[str, Any]] = []


@dataclass(frozen=True, kw_only=True)
class Site:
    """`connection` holds the arguments of `Client`, and `metrics` a host and a port."""

    connection: dict[str, Any] = field(repr=False)
    plans: list[Plan]
    log: Path | None
    metrics: tuple[str, int] | None
    status_every_s: float


def read_site(path: Path) -> Site:
    try:
        return _site(_checked(_Document, tomllib.loads(path.read_text("utf-8-sig")), ""))
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file must be saved as UTF-8") from None
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None


_T = TypeVar("_T", bound=_Table)


def _checked(kind: type[_T], table: dict[str, Any], where: str) -> _T:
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
            elif (kind, key) == (_Document, "camera"):
                cause = "start each camera with [[camera]]"
            faults.append(f"{where}{key}: {cause[0].lower()}{cause[1:]}")
        raise InputError("\n  ".join(faults)) from None


def _site(document: _Document) -> Site:
    server = _checked(_Server, document.server, "server.")
    agent = _checked(_Agent, document.agent, "agent.")
    _checked(_Shared, document.defaults, "defaults.")
    if not document.camera:
        raise InputError("camera: there is none; start each with [[camera]]")
    plans: list[Plan] = []
    for number, table in enumerate(document.camera, 1):
        where = f"camera {table.get('name', number)!r}: "
        camera = _checked(_Camera, document.defaults | table, where)
        try:
            plans.append(_plan(camera, plans))
        except InputError as error:
            raise InputError(f"{where}{error}") from None
    metrics = None
    if agent.metrics:
        host, _, port = agent.metrics.rpartition(":")
        if int(port) > 65535:
            raise InputError("agent.metrics: the port must be under 65536")
        metrics = host.strip("[]"), int(port)
    return Site(
        connection=_connection(server),
        plans=plans,
        log=Path(agent.log) if agent.log else None,
        metrics=metrics,
        status_every_s=agent.status_every_s,
    )


def _connection(server: _Server) -> dict[str, Any]:
    if (server.tls_cert is None) != (server.tls_key is None):
        raise InputError("server.tls_cert and server.tls_key: give both or neither")
    files = Tls(ca=server.tls_ca, cert=server.tls_cert, key=server.tls_key)
    tls = files if server.tls or files != Tls() else None
    route: dict[str, Any] = {"allow_insecure": server.allow_insecure, "proxy": server.proxy}
    try:
        route_options(server.address, tls=tls is not None, **route)
    except RequestError as error:
        raise InputError(f"server: {error}") from None
    token = server.token or os.environ.get("SFUMATO_TOKEN")
    return {"target": server.address, "token": token, "tls": tls, **route}


def _check_source(source: str, trust: Trust) -> None:
    if not (is_camera(source) or os.path.isfile(source)):
        raise InputError("source: not a URL such as rtsp://HOST/PATH, a webcam or an existing file")
    try:
        if is_camera(source):
            check_camera(source, trust)
    except CameraError as error:
        raise InputError(f"source: {error}") from None


def _plan(camera: _Camera, others: list[Plan]) -> Plan:
    if any(other.name.casefold() == camera.name.casefold() for other in others):
        raise InputError("name: another camera has the same")
    source_trust = Trust(camera.source_ca, camera.source_insecure)
    _check_source(camera.source, source_trust)
    outs = tuple(map(os.path.expanduser, camera.out))
    taken = {out for other in others for out in other.outs}
    has_video = _check_outs(outs, taken) or bool(camera.record)
    if has_video and camera.output == "crops":
        raise InputError('output: video, in record or out, needs "frame"')
    report, visits = (Path(text) if text else None for text in (camera.report, camera.visits))
    check_lines_path("report:", report, [])
    check_lines_path("visits:", visits, filter(None, [report]))
    recording = None
    if camera.record:
        if "://" in camera.record or out_kind(camera.record) != "folder":
            raise InputError("record: must be a folder")
        recording = Recording(
            folder=Path(camera.record),
            segment_s=camera.segment_s,
            keep_s=camera.keep_days and camera.keep_days * 86_400,
            keep_bytes=camera.keep_gb and camera.keep_gb * 1e9,
        )
    chosen = camera.model_dump(
        include={"mode", "effort", "mask", "background", "strength", "rotation", "gallery_id"}
    )
    options = Options(
        **chosen,
        output=camera.output or ("frame" if has_video else "crops"),
        key=camera.key or os.environ.get("SFUMATO_KEY", ""),
        subject_id=camera.subject_id,
        cover=camera.cover,
    )
    only_watched = has_video and not (recording or visits or report)
    return Plan(
        name=camera.name,
        source=camera.source,
        options=options,
        live=only_watched if camera.live is None else camera.live,
        unattended=True,
        stream_id=camera.name,
        fps=camera.fps,
        outs=outs,
        recording=recording,
        report=report,
        visits=visits,
        buffer_s=camera.buffer_s,
        buffer_bytes=camera.buffer_mb * 1e6,
        source_trust=source_trust,
        out_trust=Trust(camera.out_ca, camera.out_insecure),
    )


def _check_outs(outs: tuple[str, ...], taken: set[str]) -> bool:
    """Says whether any of them is video."""
    try:
        kinds = [out_kind(out) for out in outs]
        for out in outs:
            if out.startswith("srt://"):
                srt.check_url(out)
    except OSError as error:
        raise InputError(f"out: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"out: {str(error).removeprefix('--out ')}") from None
    if "file" in kinds:
        raise InputError("out: one video file cannot outlast a restart; give record a folder")
    if kinds.count("folder") > 1:
        raise InputError("out: give one folder at most")
    videos = [out for out, kind in zip(outs, kinds, strict=True) if kind != "folder"]
    if len(set(videos) - taken) < len(videos):
        raise InputError("out: the same place is given twice, here or for another camera")
    return bool(videos)
