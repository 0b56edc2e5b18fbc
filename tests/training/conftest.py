import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from sfumato.training.settings import TrainSettings
from sfumato.training.train import restore


@pytest.fixture(scope="session")
def photos(tmp_path_factory, portraits):
    """Laid out as VGGFace2 is: a folder for each person. The labels are made up."""
    root = tmp_path_factory.mktemp("photos")
    for index, portrait in enumerate(portraits):
        (root / f"n{index:06}").mkdir()
        Image.fromarray(portrait).save(root / f"n{index:06}" / "0001_01.JPG")
    rows = [
        f"n{n:06}/0001_01.JPG,{'FM'[n % 2]},{'b' if n == 0 else 'a'},{20 + 4 * n}"
        for n in range(len(portraits))
    ]
    (root / "labels.csv").write_text("\n".join(["file,gender,race,age", *rows]))
    return root


@pytest.fixture
def work(tmp_path):
    """A work folder that holds the default bundle's checkpoints."""
    restore(None, TrainSettings(work=tmp_path / "runs"))
    return tmp_path / "runs"


@pytest.fixture
def resnet(tmp_path):
    """A narrow, random ResNet-18."""
    state = {}

    def add(conv, norm, outputs, inputs, kernel):
        state[f"{conv}.weight"] = torch.randn(outputs, inputs, kernel, kernel) / kernel / 2
        for name in ("weight", "bias", "running_mean", "running_var"):
            state[f"{norm}.{name}"] = torch.rand(outputs) + 0.5

    add("conv1", "bn1", 4, 3, 7)
    for stage in range(1, 5):
        for block, number in np.ndindex(2, 2):
            name = f"layer{stage}.{block}"
            add(f"{name}.conv{number + 1}", f"{name}.bn{number + 1}", 4, 4, 3)
        if stage > 1:
            add(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", 4, 4, 1)
    save_file(state, tmp_path / "resnet.safetensors")
    return tmp_path / "resnet.safetensors"
