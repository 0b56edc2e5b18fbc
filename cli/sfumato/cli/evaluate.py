"""`sfumato evaluate`: measure protection and matching on labelled photos."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Any, Literal

from typer import Argument, Option

from sfumato.cli.errors import CommandError, require_extra
from sfumato.pipeline.options import Background, Cover, Effort, Mode, Options, Output
from sfumato.runtime.backends import BACKENDS


def _show(figures: dict[str, Any]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from sfumato.evaluation.tables import tabulate

    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 120
    for table in tabulate(figures):
        if not table.detail:
            grid = Table(*table.header, box=box.SIMPLE_HEAD, show_edge=False)
            for row in table.rows:
                grid.add_row(*row)
            console.print(table.title, style="bold")
            console.print(grid, *([table.note] if table.note else []), "", sep="\n")
    for warning in figures["warnings"]:
        console.print(f"Warning: {warning}", style="yellow")


def evaluate(
    data: Annotated[Path, Argument(help="A folder that holds a folder of photos for each person.")],
    out: Annotated[Path, Option(help="The folder for report.json and report.html.")] = Path(
        "evaluation"
    ),
    matcher: Annotated[
        list[str] | None,
        Option(
            help="An ONNX file, or 'dlib'. Repeatable. Describe other inputs as FILE,bgr,0..255."
        ),
    ] = None,
    detector: Annotated[
        Path | None, Option(help="A YuNet ONNX file that finds faces again. Default: the bundle's.")
    ] = None,
    pairs: Annotated[Path | None, Option(help="LFW-style pairs. Default: DATA/pairs.txt.")] = None,
    labels: Annotated[
        Path | None, Option(help="A CSV of labels. Default: DATA/labels.csv.")
    ] = None,
    limit: Annotated[int | None, Option(min=1, help="Use only this many photos.")] = None,
    margin: Annotated[
        float, Option(min=0, max=1, help="A black border for tight crops, as a share of a side.")
    ] = 0,
    mode: Annotated[Mode, Option(help="What to hide.")] = Mode.IDENTITY,
    strength: Annotated[float, Option(help="1 hides fully; less blends in the real face.")] = 1.0,
    background: Annotated[
        Background | None, Option(help="What surrounds a new head. Default: replace.")
    ] = None,
    key: Annotated[
        str, Option(envvar="SFUMATO_KEY", help="Chooses looks and members.")
    ] = "evaluation",
    jpeg: Annotated[bool, Option(help="Also judge each crop after JPEG quality 75.")] = True,
    controls: Annotated[
        bool, Option("--controls", help="Add mirrored and virtual-only controls.")
    ] = False,
    lineup: Annotated[
        bool, Option("--lineup", help="Play the line-up proxy, with its controls.")
    ] = False,
    lineup_model: Annotated[
        str, Option(help="A DINOv2 repo id or folder.")
    ] = "facebook/dinov2-small",
    lpips: Annotated[bool, Option("--lpips", help="Add LPIPS, from the lpips package.")] = False,
    classifier: Annotated[
        list[str] | None, Option(help="A gender classifier: an ONNX file, or 'dlib'. Repeatable.")
    ] = None,
    members: Annotated[bool, Option(help="Also judge each SAN member, in gender mode.")] = True,
    augment: Annotated[
        bool, Option("--augment", help="Also classify with test-time augmentation.")
    ] = False,
    age_estimator: Annotated[str | None, Option(help="An ONNX file, or 'dlib'.")] = None,
    attack_data: Annotated[
        Path | None,
        Option(help="Gender-labelled photos of other people, on which attackers train."),
    ] = None,
    sheet: Annotated[
        int, Option(min=0, max=120, help="Photos on the sheet; 0 shows no faces.")
    ] = 12,
    bundle: Annotated[str | None, Option(help="A folder or a Hugging Face repo id.")] = None,
    backend: Annotated[str, Option(help=f"One of {', '.join(BACKENDS)}.")] = "auto",
    threads: Annotated[int | None, Option(min=1, help="CPU threads for each model.")] = None,
    output: Annotated[Output, Option(help="Judge crops, or faces cut from frames.")] = Output.CROPS,
    lighting: Annotated[
        Literal["as-is", "dim", "grey"], Option(help="Change each photo's light first.")
    ] = "as-is",
    expression: Annotated[
        bool, Option("--expression", help="Compare lips, eyes and jaw, by dlib's landmarks.")
    ] = False,
    clip: Annotated[
        list[Path] | None, Option(help="A video in which to measure how heads move. Repeatable.")
    ] = None,
    visits: Annotated[
        bool, Option("--visits", help="Compare a visit's crop with a single frame's.")
    ] = False,
    effort: Annotated[Effort, Option(help="high refines each face.")] = Effort.NORMAL,
    cover: Annotated[Cover, Option(help="face keeps the real hair.")] = Cover.HEAD,
    rekey: Annotated[
        bool, Option("--rekey", help="Also judge pseudonyms that were moved from another key.")
    ] = False,
    gallery_bundle: Annotated[
        str | None, Option(help="Also match against crops that this other bundle enrolled.")
    ] = None,
) -> None:
    """Measure how well faces are hidden, and how well your matcher still knows them."""
    require_extra("evaluate", "matplotlib", "sklearn")
    if augment and not classifier:
        raise CommandError("--augment needs a --classifier")
    if rekey and (mode is not Mode.PSEUDONYM or output is Output.FRAME):
        raise CommandError("--rekey needs --mode pseudonym, and crops")
    if gallery_bundle and output is Output.FRAME:
        raise CommandError("--gallery-bundle needs crops")
    from rich.console import Console
    from rich.progress import track

    from sfumato.evaluation import evaluation
    from sfumato.evaluation.lighting import Lighting
    from sfumato.evaluation.report import write_report
    from sfumato.evaluation.settings import Settings
    from sfumato.pipeline.engine import Engine

    options = Options(
        mode=mode,
        output=output,
        strength=strength,
        background=background,
        key=key,
        effort=effort,
        cover=cover,
        all_members=members and mode is Mode.GENDER,
    )
    settings = Settings(
        data=data,
        options=options,
        pairs=pairs,
        labels=labels,
        limit=limit,
        margin=margin,
        matchers=tuple(matcher or ()),
        detector=detector,
        jpeg=jpeg,
        controls=controls or lineup,
        lineup_model=lineup_model if lineup else None,
        lpips=lpips,
        classifiers=tuple(classifier or ()),
        augment=augment,
        age_estimator=age_estimator,
        attack_data=attack_data,
        sheet_size=sheet,
        lighting=Lighting(lighting),
        visits=visits,
        rekey=rekey,
        expression=expression,
        clips=tuple(clip or ()),
        threads=threads,
    )
    # A folder that cannot be written should not cost a whole run.
    out.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=out).close()
    bar = Console(stderr=True)
    with ExitStack() as stack:

        def opened(source: str | None) -> Engine:
            # Nobody keeps these pseudonyms.
            engine = Engine(source, backend, threads=threads, allow_weak_key=True)
            return stack.enter_context(engine)

        result = evaluation.evaluate(
            opened(bundle),
            settings,
            lambda photos, what: track(photos, what, console=bar, refresh_per_second=1),
            opened(gallery_bundle) if gallery_bundle else None,
        )
    write_report(result, out)
    _show(result.figures)
    print(f"Wrote {out / 'report.json'} and {out / 'report.html'}")
