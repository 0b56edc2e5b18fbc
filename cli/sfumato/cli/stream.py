"""`sfumato stream`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from sfumato.cli import flags
from sfumato.cli.errors import CommandError
from sfumato.cli.terminal import plain_console, status_line
from sfumato.clients.edge.passwords import with_secrets
from sfumato.clients.text import printable
from sfumato.pipeline.options import Cover, Effort, Mask, Mode, Output


def stream(
    source: Annotated[
        str, typer.Argument(help="A webcam's number or device, an RTSP URL, or a video file.")
    ],
    out: Annotated[
        str | None,
        typer.Option(
            help="A folder for JPEGs; a new .mkv, .mp4 or .mov file; an .m3u8 playlist; an RTSP, "
            "RTMP or SRT URL to publish to; or - for MPEG-TS on standard output."
        ),
    ] = None,
    visits: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Append a JSON line and a crop for each person who passes."
        ),
    ] = None,
    fps: Annotated[
        float | None, typer.Option(min=0.01, help="Use at most this many frames a second.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a JSON line for each frame.")
    ] = None,
    duration: Annotated[
        float | None, typer.Option(min=0, help="Stop after this many seconds of the source.")
    ] = None,
    live: Annotated[
        bool | None,
        typer.Option(
            "--live/--lossless",
            help="Drop frames to stay current, or wait. Default: live for cameras only.",
        ),
    ] = None,
    stream_id: Annotated[
        str, typer.Option(show_default=False, help="Names the camera; looks follow it.")
    ] = "",
    source_ca: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Trust this PEM file for an https, rtsps or rtmps source."
        ),
    ] = None,
    source_insecure: Annotated[
        bool, typer.Option("--source-insecure", help="Accept any certificate from the source.")
    ] = False,
    out_ca: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Trust this PEM file for an rtsps or rtmps --out."),
    ] = None,
    out_insecure: Annotated[
        bool, typer.Option("--out-insecure", help="Accept any certificate from --out.")
    ] = False,
    mode: flags.Mode = Mode.IDENTITY,
    output: flags.Output = Output.CROPS,
    key: flags.Key = "",
    allow_weak_key: flags.AllowWeakKey = False,
    gallery_id: flags.GalleryId = "",
    strength: flags.Strength = 1.0,
    background: flags.Background = None,
    mask: flags.Mask = Mask.SOFT,
    cover: flags.Cover = Cover.HEAD,
    effort: flags.Effort = Effort.NORMAL,
    rotation: flags.Rotation = 0,
    subject_id: flags.SubjectId = "",
    server: flags.Server = "127.0.0.1:50051",
    token_file: flags.TokenFile = None,
    tls: flags.Tls = False,
    tls_ca: flags.TlsCa = None,
    tls_cert: flags.TlsCert = None,
    tls_key: flags.TlsKey = None,
    allow_insecure: flags.AllowInsecure = False,
    proxy: flags.Proxy = None,
) -> None:
    """Send a camera or a video through a server. Only protected pictures are ever stored."""
    from sfumato.clients.camera import is_camera
    from sfumato.clients.edge.plan import Plan
    from sfumato.clients.edge.session import Session
    from sfumato.clients.edge.signals import stopped_by_signals
    from sfumato.media.network import Trust

    options = flags.chosen_options(
        *(mode, output, key, strength, background, rotation),
        *(subject_id, mask, effort, gallery_id, cover),
    )
    remote = flags.Remote(server, token_file, tls, tls_ca, tls_cert, tls_key, allow_insecure, proxy)
    flags.note_missing_key(options, allow_weak_key)
    source, out = _with_secrets(source), out and _with_secrets(out)
    console = plain_console(stderr=True)

    def note(text: str) -> None:
        console.print(printable(text))

    plan = Plan(
        name=stream_id or "camera",
        source=source,
        options=flags.for_client(options),
        live=is_camera(source) if live is None else live,
        stream_id=os.fsencode(stream_id),
        fps=fps,
        duration_s=duration,
        outs=(out,) if out else (),
        report=report,
        visits=visits,
        source_trust=Trust(source_ca, source_insecure),
        out_trust=Trust(out_ca, out_insecure),
    )
    with flags.service_errors():
        session = Session(plan, remote.client_arguments(), note)
        with stopped_by_signals(session.stop), status_line(console, session.meter.recent):
            session.run()
    print(session.meter.overall(), file=sys.stderr if out == "-" else sys.stdout)
    if session.fault:
        raise CommandError(f"some frames failed: {session.fault}")


def _with_secrets(place: str) -> str:
    """Only a URL is filled in, since a file may have any name."""
    return with_secrets(place) if "://" in place or place.startswith("${") else place
