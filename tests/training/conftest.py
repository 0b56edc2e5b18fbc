import pytest
from PIL import Image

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
        f"n{n:06}/0001_01.JPG,{'FM'[n % 2]},{'b' if n == 0 else 'a'}" for n in range(len(portraits))
    ]
    (root / "labels.csv").write_text("\n".join(["file,gender,race", *rows]))
    return root


@pytest.fixture
def work(tmp_path):
    """A work folder that holds the default bundle's checkpoints."""
    restore(None, TrainSettings(work=tmp_path / "runs"))
    return tmp_path / "runs"
