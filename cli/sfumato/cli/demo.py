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
    from sfumato.pipeline.engine import Engine

_SHEET = Path("sfumato-demo.png")
_FACES = 6
_SCORED_BY = "Cosine similarity by the bundle's own encoder, not an independent recognizer."


def demo(
    out: Annotated[Path, typer.Option(help="The PNG file to write.")] = _SHEET,
    web: Annotated[
        bool, typer.Option("--web", help="Open a page to try them, a photo or the webcam.")
    ] = False,
    seed: Annotated[int, typer.Option(help="Chooses the faces and their looks.")] = 0,
    bundle: flags.Bundle = None,
    backend: flags.Backend = "auto",
) -> None:
    """Send generated faces through a server on loopback, and show them before and after."""
    from sfumato.pipeline.engine import Engine
    from sfumato.pipeline.samples import generated_faces

    if web and out != _SHEET:
        raise CommandError("--web writes no file: leave out --out")
    if out.suffix.lower() != ".png":
        raise CommandError(f"--out must be a .png file, not {out}")
    with Engine(bundle, backend) as engine, flags.service_errors():
        portraits = generated_faces(engine, _FACES, seed)
        if web:
            with Engine(bundle, "cpu", lazy=True) as scoring:
                _show_page(engine, scoring, portraits)
        else:
            _write_sheet(engine, portraits, seed, out)


def _show_page(engine: "Engine", scoring: "Engine", portraits: "list[np.ndarray]") -> None:
    import threading
    import webbrowser
    from contextlib import suppress

    from sfumato.cli.demo_scores import Scorer
    from sfumato.media.core_dumps import forbid_core_dumps
    from sfumato.server import local_server

    routes = Scorer(scoring, portraits).routes()
    with (
        local_server(engine, demo=routes, http_listen="127.0.0.1:0") as server,
        suppress(KeyboardInterrupt),
    ):
        forbid_core_dumps()
        print(f"The page is at {(url := f'http://{server.http_address}/')}", flush=True)
        print("Ctrl-C stops it.", flush=True)
        webbrowser.open(url)
        threading.Event().wait()


def _write_sheet(engine: "Engine", before: "list[np.ndarray]", seed: int, out: Path) -> None:
    import numpy as np

    from sfumato.cli.demo_scores import Scorer
    from sfumato.clients import Client
    from sfumato.media.codec import encode_image
    from sfumato.server import local_server

    with local_server(engine) as server, Client(server.address) as client:
        print(f"Serving on {server.address} with the {engine.info.backend} back end")
        after = [_protect(client, seed, n, face) for n, face in enumerate(before, 1)]
    print(_SCORED_BY)
    scorer, captions = Scorer(engine, before), []
    for index, crop in enumerate(after):
        if (scores := scorer.score(index, crop)) is None:
            raise CommandError(f"face {index + 1} was not found again, so it has no score")
        own, stranger = f"{scores.own:z.2f}", f"{scores.stranger:z.2f}"
        print(f"Face {index + 1}: {own} with its original, {stranger} with a stranger")
        captions.append(f"original {own}, stranger {stranger}")
    width = sum(face.shape[1] for face in before)
    sheet = [
        _captions(width, "Before: generated faces of nobody"),
        np.hstack(before),
        _captions(width, "After: as they came back from the server"),
        np.hstack(after),
        _captions(width, *captions),
        _captions(width, _SCORED_BY),
    ]
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(encode_image(np.vstack(sheet), "png"))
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


def _captions(width: int, *texts: str) -> "np.ndarray":
    """A white strip with the texts in equal columns."""
    import numpy as np
    from PIL import Image, ImageDraw

    strip = Image.new("RGB", (width, 36), "white")
    for column, text in enumerate(texts):
        place = (8 + column * width // len(texts), 18)
        ImageDraw.Draw(strip).text(place, text, "black", anchor="lm", font_size=19)
    return np.asarray(strip)
