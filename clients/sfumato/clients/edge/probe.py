"""`--probe`: tries all that a site needs, once. It records and publishes nothing."""

import os
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from sfumato.clients import AccessError, Client, Retry, ServiceError
from sfumato.clients.camera import public_name
from sfumato.clients.edge.config import Site
from sfumato.clients.edge.picture_watch import FROZEN_AFTER_S
from sfumato.clients.edge.plan import Plan, Webhook
from sfumato.clients.edge.recorder import out_kind
from sfumato.clients.edge.source import Source
from sfumato.clients.edge.webhook import WebhookError, message_body, post
from sfumato.clients.text import counted
from sfumato.media.codec import decode_image
from sfumato.media.errors import InputError

_PATIENCE_S, _FRAME_PATIENCE_S = 10.0, 60.0
_SHORTEST_LOOK_S, _LONGEST_LOOK_S = 2.0, 2 * FROZEN_AFTER_S


class Finding(NamedTuple):
    sound: bool
    subject: str
    detail: str


def findings(site: Site) -> Iterator[Finding]:
    """The cameras are tried at the same time, and reported in the file's order."""
    retry = Retry(give_up_s=0)
    with Client(**site.connection, timeout_s=_PATIENCE_S, retry=retry) as client:
        server = list(_server(client, bool(site.connection["token"])))
        yield from server
        if site.log and (fault := _unwritable(site.log, is_folder=False)):
            yield Finding(False, "log", fault)
        usable = client if all(finding.sound for finding in server) else None
        with ThreadPoolExecutor(len(site.plans)) as pool:
            for found in pool.map(lambda plan: list(_camera(plan, usable)), site.plans):
                yield from found


def _server(client: Client, has_token: bool) -> Iterator[Finding]:
    try:
        info = client.info()
    except AccessError as error:
        yield Finding(True, "server", f"{client.target} answers")
        yield Finding(False, "token", f"{error}; check server.token or SFUMATO_TOKEN")
    except ServiceError as error:
        yield Finding(False, "server", str(error))
    else:
        bundle = f"{info.bundle_name} {info.bundle_version}"
        yield Finding(True, "server", f"{client.target} runs {bundle} on {info.backend}")
        yield Finding(True, "token", "accepted" if has_token else "the server asks for none")


def _camera(plan: Plan, client: Client | None) -> Iterator[Finding]:
    finding, jpeg = _look(plan)
    yield finding
    if client:
        yield _protection(plan, client, jpeg)
    for path, is_folder in _places(plan):
        fault = _unwritable(path, is_folder)
        yield Finding(not fault, f"{plan.name}: output", fault or f"{path} can be written")
    if plan.webhook:
        yield _webhook(plan.name, plan.webhook)


def _look(plan: Plan) -> tuple[Finding, bytes | None]:
    """Watches until the picture is surely alive or surely not. Also gives its last frame."""
    subject, stop, jpeg = f"{plan.name}: camera", threading.Event(), None
    once = replace(plan, unattended=False, live=False, outs=(), duration_s=_LONGEST_LOOK_S)
    times_s: list[float] = []

    def stop_if_lost(_: str) -> None:
        if source.fault:
            stop.set()

    # A camera can go on sending packets that hold no picture.
    (limit := threading.Timer(_FRAME_PATIENCE_S, stop.set)).start()
    try:
        source = Source(once, stop, stop_if_lost)
        for shot, frame in source.frames():
            jpeg = frame
            times_s.append(shot.shown.time_s)
            long_enough = times_s[-1] - times_s[0] >= _SHORTEST_LOOK_S
            if source.picture.fault or (source.picture.lively and long_enough):
                break
    except (OSError, InputError) as error:
        return Finding(False, subject, str(error)), None
    finally:
        limit.cancel()
    if source.fault or jpeg is None:
        return Finding(False, subject, source.fault or "it sends no frames"), jpeg
    if fault := source.picture.fault:
        return Finding(False, subject, f"the picture is {fault}"), jpeg
    height, width = decode_image(jpeg).shape[:2]
    detail = f"{public_name(plan.source)} sends {width} x {height}"
    if len(times_s) > 1:
        detail += f", used at {(len(times_s) - 1) / (times_s[-1] - times_s[0]):.1f} frames/s"
    return Finding(True, subject, detail), jpeg


def _protection(plan: Plan, client: Client, jpeg: bytes | None) -> Finding:
    subject = f"{plan.name}: server"
    try:
        client.info(plan.options)
        if jpeg is None:
            return Finding(True, subject, "it accepts the camera's options")
        result = client.protect(jpeg, plan.options, timeout_s=_FRAME_PATIENCE_S)
    except ServiceError as error:
        return Finding(False, subject, str(error))
    return Finding(True, subject, f"it protected a frame with {counted(len(result.faces), 'face')}")


def _webhook(camera: str, webhook: Webhook) -> Finding:
    subject, body = f"{camera}: webhook", message_body("probe", time.time(), {"camera": camera})
    try:
        post(webhook, f"msg_{uuid.uuid4().hex}", body, _PATIENCE_S)
    except WebhookError as error:
        return Finding(False, subject, str(error))
    return Finding(True, subject, f"{public_name(webhook.url)} took a signed message")


def _places(plan: Plan) -> Iterator[tuple[Path, bool]]:
    """Where the camera writes on this machine, and whether each is a folder."""
    folders = [plan.recording and plan.recording.folder, plan.webhook and plan.webhook.spool]
    yield from ((folder, True) for folder in folders if isinstance(folder, Path))
    yield from ((file, False) for file in (plan.visits, plan.report) if file)
    for out in plan.outs:
        if (kind := out_kind(out)) in ("folder", "playlist"):
            yield Path(out), kind == "folder"


def _unwritable(path: Path, is_folder: bool) -> str | None:
    """Leaves nothing behind, since the agent may come to run as another user."""
    nearest = next(place for place in (path, *path.parents) if os.path.exists(place))
    try:
        if nearest == path and not is_folder:
            path.open("ab").close()
        else:
            TemporaryFile(dir=nearest).close()
    except OSError as error:
        return f"cannot write {path}: {error.strerror}"
    return None
