"""`sfumato protect`."""

from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from sfumato.cli import flags
from sfumato.cli.errors import CommandError
from sfumato.pipeline.options import Cover, Effort, Mask, Mode, Output


class Sound(StrEnum):
    DROP = "drop"
    KEEP = "keep"


def protect(
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", readable=False, help="Images, videos and folders."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the outputs go.")],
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
    subject_from_folder: Annotated[
        bool,
        typer.Option(
            "--subject-from-folder", help="Take the name of each file's folder as its subject id."
        ),
    ] = False,
    sound: Annotated[
        Sound, typer.Option(help="Whether a video's copy has its sound. A voice identifies.")
    ] = Sound.DROP,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a JSON line for each image or video frame."),
    ] = None,
    resume: Annotated[
        bool, typer.Option(help="Keep what an earlier run made from the same input and options.")
    ] = True,
    replace: Annotated[
        bool,
        typer.Option("--replace", help="Go on even if --out holds crops of another mode or key."),
    ] = False,
    bundle: flags.Bundle = None,
    backend: flags.Backend = "auto",
    smallest_face: flags.SmallestFace = None,
    server: flags.Server = None,
    token_file: flags.TokenFile = None,
    tls: flags.Tls = False,
    tls_ca: flags.TlsCa = None,
    tls_cert: flags.TlsCert = None,
    tls_key: flags.TlsKey = None,
    allow_insecure: flags.AllowInsecure = False,
    proxy: flags.Proxy = None,
) -> None:
    """Protect the faces in images, videos and folders, here or through a server."""
    from sfumato.cli.file_progress import protect_files
    from sfumato.clients.files.protection import Protection

    if subject_id and subject_from_folder:
        raise CommandError("give --subject-id or --subject-from-folder, not both")
    if sound is Sound.KEEP and output is not Output.FRAME:
        raise CommandError("--sound keep needs --output frame")
    if smallest_face and server:
        raise CommandError("--smallest-face cannot be used with --server: give it to the server")
    options = flags.chosen_options(
        *(mode, output, key, strength, background, rotation),
        *(subject_id, mask, effort, gallery_id, cover),
    )
    remote = flags.Remote(server, token_file, tls, tls_ca, tls_cert, tls_key, allow_insecure, proxy)
    with ExitStack() as stack:
        protection: Protection
        if server is None:
            from sfumato.pipeline.files import in_process

            protection = stack.enter_context(
                in_process(options, bundle, backend, smallest_face, allow_weak_key)
            )
        else:
            from sfumato.clients import Client
            from sfumato.clients.files.remote import RemoteProtection

            stack.enter_context(flags.service_errors())
            client = stack.enter_context(Client(**remote.client_arguments()))
            wanted = flags.for_client(options)
            flags.check_server(info := client.info(wanted), backend, bundle)
            flags.note_missing_key(options, allow_weak_key)
            protection = RemoteProtection(client, info, wanted)
        succeeded = protect_files(
            inputs,
            out,
            options,
            protection,
            report=report,
            resume=resume,
            replace=replace,
            sound=sound is Sound.KEEP,
            subject_from_folder=subject_from_folder,
        )
    if not succeeded:
        raise typer.Exit(1)
