"""`sfumato demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sfumato.cli import flags
from sfumato.cli.errors import CommandError
from sfumato.clients.text import printable

if TYPE_CHECKING:
    import numpy as np

    from sfumato.clients import Client

_FACES = 6
_ROWS = ("Before: generated faces of nobody", "After: as they came back from the server")


def demo(
    out: Annotated[Path, typer.Option(help="The PNG file to write.")] = Path("sfumato-demo.png"),
    seed: Annotated[int, typer.Option(help="Chooses the faces and their looks.")] = 0,
    bundle: flags.Bundle = None,
    backend: flags.Backend = "auto",
) -> None:
    """Stream generated faces through a server on loopback, and draw them before and after."""
    from sfumato.clients import Client
    from sfumato.media.codec import encode_image
    from sfumato.pipeline.engine import Engine
    from sfumato.pipeline.samples import generated_faces
    from sfumato.server import local_server

    if out.suffix.lower() != ".png":
        raise CommandError(f"--out must be a .png file, not {out}")
    with Engine(bundle, backend) as engine, flags.service_errors():
        before = generated_faces(engine, _FACES, seed)
        with local_server(engine) as server, Client(server.address) as client:
            print(f"Serving on {server.address} with the {engine.info.backend} back end")
            after = [_protect(client, seed, n, face) for n, face in enumerate(before, 1)]
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(encode_image(_sheet(before, after), "png"))
    print(f"Before and after: {printable(out.absolute())}")


def _protect(client: "Client", seed: int, number: int, portrait: "np.ndarray") -> "np.ndarray":
    from sfumato.clients import Options, StreamOptions

    # A stream for each person, or the tracker could take them all for one.
    delivery = StreamOptions(stream_id=f"demo {seed}/{number}")
    (answer,) = client.stream([portrait], Options(), delivery)
    result = answer.result
    crop = result.faces[0].crop if result and result.faces else None
    if not (result and crop):
        cause = answer.error or "it was masked or not found"
        raise CommandError(f"face {number} was not protected: {cause}")
    print(f"Face {number} protected in {result.server_ms:.0f} ms")
    return crop.to_array()


def _sheet(*rows: "list[np.ndarray]") -> "np.ndarray":
    import numpy as np
    from PIL import Image, ImageDraw

    strips = []
    for caption, row in zip(_ROWS, rows, strict=True):
        faces = np.hstack(row)
        heading = Image.new("RGB", (faces.shape[1], 36), "white")
        ImageDraw.Draw(heading).text((8, 18), caption, "black", anchor="lm", font_size=20)
        strips += [np.asarray(heading), faces]
    return np.vstack(strips)
