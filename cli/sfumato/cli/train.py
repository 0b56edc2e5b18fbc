"""`sfumato train`."""

from pathlib import Path
from typing import Annotated

import typer

from sfumato.cli.errors import CommandError, require_extra


def train(
    network: Annotated[
        str,
        typer.Argument(
            help="detector, verifier, encoder, encoder2, space, generator, youth, parser, "
            "mesh, mapper, traits, disennet, classifiers or san."
        ),
    ],
    work: Annotated[Path, typer.Option(help="Folder for checkpoints, sheets and caches.")] = Path(
        "runs"
    ),
    data: Annotated[
        list[Path] | None,
        typer.Option(exists=True, file_okay=False, help="Folder of face photos. Repeatable."),
    ] = None,
    scenes: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="Folder of scenes with a faces.csv, for finding and parsing. Repeatable.",
        ),
    ] = None,
    negatives: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="Folder of photos with no face, for detector, verifier and parser. Repeatable.",
        ),
    ] = None,
    teacher: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True, dir_okay=False, help="ONNX teacher. Repeatable for disennet and san."
        ),
    ] = None,
    labeller: Annotated[
        Path | None, typer.Option(help="A Python that has mediapipe, for the parser's labels.")
    ] = None,
    backbone: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            help="ImageNet ResNet-18 safetensors, for verifier and san.",
        ),
    ] = None,
    transformer: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="A DINOv2 folder, for san.")
    ] = None,
    scheme: Annotated[str, typer.Option(help="E1, E2 or E3: how classifiers differ.")] = "E2",
    profile: Annotated[
        str, typer.Option(help="compact, or paper for the papers' sizes and settings.")
    ] = "compact",
    weights: Annotated[
        Path | None,
        typer.Option(
            exists=True, dir_okay=False, help="Your StyleGAN2 or ArcFace checkpoint, for paper."
        ),
    ] = None,
    minutes: Annotated[
        float, typer.Option(min=0.001, help="Training time, counting earlier runs in --work.")
    ] = 10,
    steps: Annotated[
        int | None,
        typer.Option(min=1, help="A budget in steps instead, for a run that repeats exactly."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    batch: Annotated[
        int | None, typer.Option(min=2, help="Batch size. Each network has its own default.")
    ] = None,
    samples: Annotated[
        int | None,
        typer.Option(min=2, help="How many faces to cache, or for san to fit probes on."),
    ] = None,
    rate: Annotated[float, typer.Option(min=0, help="Factor on the learning rate.")] = 1.0,
    start_from: Annotated[
        str | None,
        typer.Option(
            help="A bundle, or 'default', that supplies the checkpoints missing from --work."
        ),
    ] = None,
    device: Annotated[str, typer.Option(help="A torch device, such as cuda.")] = "cpu",
    threads: Annotated[int | None, typer.Option(min=1, help="CPU threads.")] = None,
    mixed_precision: Annotated[
        bool, typer.Option(help="Compute in bfloat16, for detector, verifier and paper.")
    ] = False,
    compile: Annotated[
        bool, typer.Option(help="Use torch.compile for disennet and san. Needs a C++ compiler.")
    ] = False,
) -> None:
    """Train one network, or resume it."""
    require_extra("train", "torch", "onnx", "elftools", "tflite")
    import torch

    from sfumato.models.network import CheckpointError
    from sfumato.training import train as training
    from sfumato.training.settings import TrainingError, TrainSettings

    if threads:
        torch.set_num_threads(threads)
    settings = TrainSettings(
        work=work,
        data=tuple(data or ()),
        scenes=tuple(scenes or ()),
        negatives=tuple(negatives or ()),
        teachers=tuple(teacher or ()),
        labeller=labeller,
        backbone=backbone,
        transformer=transformer,
        scheme=scheme,
        minutes=minutes,
        steps=steps,
        seed=seed,
        batch=batch,
        samples=samples,
        rate=rate,
        device=device,
        compile=compile,
        profile=profile,
        weights=weights,
        mixed_precision=mixed_precision,
    )
    try:
        if start_from:
            training.restore(None if start_from == "default" else start_from, settings)
        checkpoint = training.train(network, settings)
    except (TrainingError, CheckpointError) as error:
        raise CommandError(str(error)) from error
    sheet = checkpoint.with_suffix(".png")
    typer.echo(f"wrote {checkpoint}" + (f"; look at {sheet}" if sheet.exists() else ""))
