"""Builds a gender classifier that no SAN has seen: a linear head on a general vision model.

Run it with `python -m sfumato.evaluation.make_judge`.
"""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from rich.progress import track
from sklearn.linear_model import LogisticRegressionCV
from torch import Tensor, nn

from sfumato.evaluation.dataset import load_dataset
from sfumato.evaluation.onnx_models import RANGES, aligned_face
from sfumato.evaluation.views import find_subject
from sfumato.media.codec import decode_image
from sfumato.pipeline.engine import Engine
from sfumato.pipeline.errors import InputError

_FOLDS = 3


class LinearJudge(nn.Module):
    """RGB in [-1, 1] to the logit of being male. `backbone` is a model from transformers."""

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone
        self.head: nn.Module = nn.Identity()

    def forward(self, face: Tensor) -> Tensor:
        mean, spread = (torch.tensor(v).to(face).view(3, 1, 1) for v in RANGES["imagenet"])
        extra = (
            {"interpolate_pos_encoding": True} if self.backbone.config.model_type == "vit" else {}
        )
        states = self.backbone(((face + 1) * 127.5 - mean) / spread, **extra).last_hidden_state
        if states.ndim == 4:
            return self.head(states.mean((2, 3)))
        return self.head(torch.cat([states[:, 0], states[:, 1:].mean(1)], 1))

    def fit(self, faces: np.ndarray, male: np.ndarray) -> None:
        """`faces` are N x S x S x 3 uint8."""
        batches = torch.from_numpy(faces).permute(0, 3, 1, 2).split(16)
        features = torch.cat([self(batch / 127.5 - 1) for batch in track(batches, "features")])
        mean, spread = features.mean(0), features.std(0) + 1e-3
        model = LogisticRegressionCV(
            Cs=[0.001, 0.01, 0.1], cv=_FOLDS, scoring="roc_auc", max_iter=500
        ).fit(((features - mean) / spread).numpy(), male)
        head = nn.Linear(len(mean), 1)
        head.weight.copy_(torch.tensor(model.coef_) / spread)
        head.bias.copy_(float(model.intercept_[0]) - head.weight @ mean)
        self.head = head


def labelled_faces(data: Path, size: int, portrait: bool, limit: int) -> tuple[np.ndarray, ...]:
    """Aligned faces, about as many of women as of men, and whether each is male."""
    dataset, rng = load_dataset(data), np.random.default_rng(0)
    sides = [rng.permutation(np.flatnonzero(dataset.male == code)) for code in (0, 1)]
    faces, male = [], []
    with Engine(threads=torch.get_num_threads()) as engine:
        for index in track(np.concatenate([side[: limit // 2] for side in sides]), "faces"):
            image = decode_image(dataset.photos[index].path.read_bytes())
            if view := find_subject(engine.detect, image):
                faces.append(aligned_face(view, size, size, portrait))
                male.append(dataset.male[index] == 1)
    if min(sum(male), len(male) - sum(male)) < _FOLDS:
        raise InputError(f"{data} needs a labels.csv with {_FOLDS} faces or more of each gender")
    return np.stack(faces), np.array(male)


def make_judge(
    model: Annotated[str, typer.Argument(help="A ResNet, ViT, Swin or DINOv2: id or folder.")],
    data: Annotated[Path, typer.Argument(help="Photos of other people, with a labels.csv.")],
    out: Annotated[Path, typer.Argument(help="The ONNX file to write.")],
    size: Annotated[int, typer.Option(min=28, help="The input's side in pixels.")] = 112,
    portrait: Annotated[bool, typer.Option(help="See the hair and collar too.")] = False,
    limit: Annotated[int, typer.Option(min=2 * _FOLDS, help="The most photos to use.")] = 1600,
) -> None:
    """Fit a gender classifier for `sfumato evaluate --classifier`."""
    from transformers import AutoModel

    try:
        faces, male = labelled_faces(data, size, portrait, limit)
    except InputError as error:
        raise typer.BadParameter(str(error)) from None
    judge = LinearJudge(AutoModel.from_pretrained(model, use_safetensors=True)).eval()
    with torch.no_grad():
        judge.fit(faces, male)
        example = (torch.zeros(1, 3, size, size),)
        out.parent.mkdir(parents=True, exist_ok=True)
        torch.onnx.export(judge, example, out, external_data=False, verbose=False)
    typer.echo(f"use it as --classifier {out}" + (",portrait" if portrait else ""))


if __name__ == "__main__":
    typer.run(make_judge)
