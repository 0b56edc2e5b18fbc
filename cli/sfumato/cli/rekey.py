"""`sfumato rekey`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from sfumato.cli import flags
from sfumato.cli.errors import CommandError
from sfumato.cli.terminal import plain_console
from sfumato.clients.text import printable


def _key(name: str, about: str) -> typer.models.OptionInfo:
    return typer.Option(envvar=name, metavar="SECRET", help=f"{about} Prefer the variable.")


def rekey(
    gallery: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="A folder of pseudonym crops.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the new gallery goes.")],
    new_key: Annotated[str, _key("SFUMATO_NEW_KEY", "The key to move to.")],
    key: Annotated[str | None, _key("SFUMATO_KEY", "The key to retire.")] = None,
    allow_weak_key: Annotated[
        bool,
        typer.Option("--allow-weak-key", help="The gallery has no key, or the new one is short."),
    ] = False,
    secret_file: Annotated[
        Path | None, typer.Option(help="The server's secret. Default: SFUMATO_SECRET.")
    ] = None,
    no_secret: Annotated[
        bool, typer.Option("--no-secret", help="The gallery was made without a server.")
    ] = False,
    tenant: Annotated[str, typer.Option(show_default=False, help="The gallery's tenant.")] = "",
    from_unsalted: Annotated[
        bool,
        typer.Option(
            "--from-unsalted",
            help="The gallery's tenant was not salted with the secret.",
        ),
    ] = False,
    any_look: Annotated[
        bool, typer.Option("--any-look", help="Do not check each crop against the old key.")
    ] = False,
    bundle: flags.Bundle = None,
    backend: flags.Backend = "auto",
) -> None:
    """Move a gallery of pseudonyms to a new key, without the original photos."""
    from rich.progress import track

    from sfumato.clients.files.sources import list_sources
    from sfumato.pipeline.engine import Engine
    from sfumato.pipeline.errors import InputError
    from sfumato.pipeline.gallery import rekey_file
    from sfumato.pipeline.intake import check_key
    from sfumato.pipeline.options import Mode, Options
    from sfumato.server.access.tokens import tenant_salt
    from sfumato.server.settings import read_secrets

    given = {"secret_file": secret_file} if secret_file else {"secret": os.getenv("SFUMATO_SECRET")}
    if no_secret and (secret_file or (tenant and not from_unsalted)):
        raise CommandError("--no-secret cannot be used with --secret-file or --tenant")
    if from_unsalted and not tenant:
        raise CommandError("--from-unsalted needs --tenant: only tenants have a salt")
    if key is None and not allow_weak_key:
        raise CommandError("give the old key in SFUMATO_KEY, or --allow-weak-key if there was none")
    if not (no_secret or any(given.values())):
        raise CommandError("give the server's --secret-file, or --no-secret if there was no server")
    if out.resolve().is_relative_to(gallery.resolve()):
        raise CommandError("--out must lie outside the gallery")
    secret = b"" if no_secret else read_secrets(given)["secret"]
    old = tenant_salt(b"" if from_unsalted else secret, tenant) + os.fsencode(key or "")
    new = tenant_salt(secret, tenant) + os.fsencode(new_key)
    if old == new:
        raise CommandError("the new key is the same as the old one")
    check_key(os.fsencode(new_key), secret, allow_weak_key)
    sources, console, failed = (
        list_sources([gallery], lambda _: False).sources,
        plain_console(stderr=True),
        0,
    )
    with Engine(bundle, backend, secret=secret, lazy=True, allow_weak_key=allow_weak_key) as engine:
        gallery_id = engine.gallery_id(Options(mode=Mode.PSEUDONYM, key=new))
        for source in track(sources, "moving", console=console, disable=not console.is_terminal):
            try:
                if source.error:
                    raise InputError(source.error)
                target = out / source.path.relative_to(gallery)
                rekey_file(engine, source.path, target, old, new, any_look=any_look)
            except (InputError, OSError) as error:
                console.print(printable(f"{source.path}: {error}"))
                failed += 1
    print(f"{len(sources) - failed} of {len(sources)} crops are in {printable(str(out))}")
    print(f"Gallery id: {gallery_id}")
    if failed:
        raise typer.Exit(1)
