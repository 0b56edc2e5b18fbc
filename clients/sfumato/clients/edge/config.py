"""The agent's TOML file, read into plans. Messages name the key at fault, and not its value."""

import os
import re
import ssl
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sfumato.clients.camera import CameraError, check_camera, is_camera
from sfumato.clients.connection import Tls
from sfumato.clients.edge.plan import Plan, Recording, Wall, Webhook
from sfumato.clients.edge.recorder import out_kind
from sfumato.clients.edge.tables import (
    SECRET_HINT,
    AgentTable,
    CameraTable,
    DefaultsTable,
    Document,
    ServerTable,
    checked,
)
from sfumato.clients.errors import RequestError
from sfumato.clients.report import check_lines_path
from sfumato.clients.requests import Options
from sfumato.clients.route import route_options
from sfumato.media import srt
from sfumato.media.errors import InputError
from sfumato.media.network import Trust
from sfumato.web.hosts import is_loopback


@dataclass(frozen=True, kw_only=True)
class Site:
    """`connection` holds the arguments of `Client`, and `metrics` a host and a port."""

    connection: dict[str, Any] = field(repr=False)
    plans: list[Plan]
    log: Path | None
    metrics: tuple[str, int] | None
    wall: Wall | None
    status_every_s: float


def read_site(path: Path) -> Site:
    try:
        return _site(checked(Document, tomllib.loads(path.read_text("utf-8-sig")), ""))
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file must be saved as UTF-8") from None
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None


def _site(document: Document) -> Site:
    server = checked(ServerTable, document.server, "server.")
    agent = checked(AgentTable, document.agent, "agent.")
    checked(DefaultsTable, document.defaults, "defaults.")
    if not document.camera:
        raise InputError("camera: there is none; start each with [[camera]]")
    plans: list[Plan] = []
    for number, table in enumerate(document.camera, 1):
        where = f"camera {table.get('name', number)!r}: "
        camera = checked(CameraTable, document.defaults | table, where)
        try:
            plans.append(_plan(camera, plans, on_wall=bool(agent.http)))
        except InputError as error:
            raise InputError(f"{where}{error}") from None
    return Site(
        connection=_connection(server),
        plans=plans,
        log=Path(agent.log) if agent.log else None,
        metrics=_host_and_port(agent.metrics, "metrics") if agent.metrics else None,
        wall=_wall(agent),
        status_every_s=agent.status_every_s,
    )


def _host_and_port(address: str, key: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if "/" in host:
        raise InputError(f"agent.{key}: must be HOST:PORT, and not a URL")
    if int(port) > 65535:
        raise InputError(f"agent.{key}: the port must be under 65536")
    return host.strip("[]"), int(port)


def _wall(agent: AgentTable) -> Wall | None:
    if not agent.http:
        return None
    host, port = _host_and_port(agent.http, "http")
    if (agent.http_cert is None) != (agent.http_key is None):
        raise InputError("agent.http_cert and agent.http_key: give both or neither")
    if not (is_loopback(host) or agent.http_token):
        raise InputError("agent.http: beyond loopback the wall needs a token: give http_token")
    if not (is_loopback(host) or agent.http_cert or agent.http_insecure):
        raise InputError(
            "agent.http: beyond loopback the token and the pictures would travel in clear: "
            "give http_cert and http_key, or permit it with http_insecure = true"
        )
    tls = None
    if agent.http_cert:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            tls.load_cert_chain(agent.http_cert, agent.http_key, password="")
        except OSError:
            fault = "must be a PEM certificate and its unencrypted key"
            raise InputError(f"agent.http_cert and agent.http_key: {fault}") from None
    names = tuple(agent.http_hosts)
    return Wall(host=host, port=port, token=agent.http_token, names=names, tls=tls)


def _connection(server: ServerTable) -> dict[str, Any]:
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


def _plan(camera: CameraTable, others: list[Plan], on_wall: bool) -> Plan:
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
    is_kept = bool(recording or visits or report or camera.webhook)
    is_watched = has_video or (on_wall and not (is_kept or outs))
    chosen = camera.model_dump(
        include={"mode", "effort", "mask", "background", "strength", "rotation", "gallery_id"}
    )
    options = Options(
        **chosen,
        output=camera.output or ("frame" if is_watched else "crops"),
        key=camera.key or os.environ.get("SFUMATO_KEY", ""),
        subject_id=camera.subject_id,
        cover=camera.cover,
    )
    return Plan(
        name=camera.name,
        source=camera.source,
        options=options,
        live=is_watched and not is_kept if camera.live is None else camera.live,
        unattended=True,
        stream_id=camera.name,
        fps=camera.fps,
        outs=outs,
        recording=recording,
        report=report,
        visits=visits,
        webhook=_webhook(camera),
        on_wall=on_wall,
        buffer_s=camera.buffer_s,
        buffer_bytes=camera.buffer_mb * 1e6,
        source_trust=source_trust,
        out_trust=Trust(camera.out_ca, camera.out_insecure),
    )


def _webhook(camera: CameraTable) -> Webhook | None:
    if not camera.webhook:
        return None
    try:
        url = urlsplit(camera.webhook)
        host = (url.hostname or "").encode("idna").decode()
        sound = re.fullmatch(r"[\w.:%-]+", host) and url.port != 0
    except ValueError:  # whose text may hold a password
        sound = False
    if not (sound and url.scheme in ("http", "https")):
        raise InputError("webhook: must be a URL such as https://HOST/PATH")
    if url.scheme == "http" and not (is_loopback(host) or camera.webhook_insecure):
        raise InputError(
            "webhook: beyond loopback the visits would travel in clear: "
            "use https, or permit it with webhook_insecure = true"
        )
    if not camera.webhook_secret:
        raise InputError(f"webhook_secret: a webhook needs one; {SECRET_HINT}")
    return Webhook(
        url=camera.webhook,
        secret=camera.webhook_secret,
        trust=Trust(camera.webhook_ca, camera.webhook_insecure),
        spool=Path(camera.spool, camera.name),
        spool_bytes=camera.spool_mb * 1e6,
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
