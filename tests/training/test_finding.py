"""The data and the trainers of the detector and the verifier."""

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from sfumato.models.detector import Detector
from sfumato.models.verifier import Judge
from sfumato.training.finding.detector import _inset, targets
from sfumato.training.finding.quality import openness
from sfumato.training.finding.scenes import FACE, Scenes, cell_corners
from sfumato.training.finding.views import View
from sfumato.training.importers.resnet import start_judge
from sfumato.training.importers.yunet import read_yunet
from sfumato.training.settings import TrainingError, TrainSettings
from sfumato.training.train import train
from tests.training.test_compact import WHEELS, assert_trains, needs_wheels

HEADER = "file,x,y,width,height"


@pytest.fixture
def scenes(tmp_path, portraits, work):
    """Eight photos of one face tilted by 20 degrees among blobs, listed as Excel saves a table."""
    (work / "wheels").symlink_to(WHEELS)
    folder, rng = tmp_path / "scenes", np.random.default_rng(0)
    folder.mkdir()
    for number in range(8):
        photo = cv2.resize(rng.integers(0, 255, (40, 80, 3), np.uint8), (512, 256))
        turn = cv2.getRotationMatrix2D((128, 140), -20, 1)
        photo[:, :256] = cv2.warpAffine(portraits[number % len(portraits)], turn, (256, 256))
        Image.fromarray(photo).save(folder / f"{number}.png")
    rows = [HEADER, *(f"{number}.png,53,48,150,190" for number in range(8))]
    (folder / "faces.csv").write_text("\r\n".join(rows), "utf-8-sig")
    return folder


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("factor", [1.5j, 0.2 - 0.1j])
def test_a_view_puts_pixels_where_it_puts_points(tmp_path, factor, mirrored):
    photo = np.zeros((200, 200, 3), np.uint8)
    photo[82:95, 114:127] = 255
    Image.fromarray(photo).save(tmp_path / "spot.png")
    view, spot = View(100 + 100j, factor, 96, mirrored), np.array(120 + 88j)
    cut = view.cut(tmp_path / "spot.png")[..., 0]
    rows, columns = np.indices(cut.shape)
    assert abs(np.average(columns + 1j * rows, weights=cut) - view.place(spot)) < 0.2
    assert abs(view.restore(view.place(spot)) - spot) < 1e-9


@pytest.mark.parametrize("height", [11, 30, 52, 100, 190])
def test_every_face_has_cells_that_point_at_it_unless_it_is_in_doubt(height):
    faces = np.zeros(1, FACE)
    faces[["centre", "width", "height", "across", "sure"]] = 91 + 70j, height, height, 1j, True
    wanted, (corners, strides) = targets(faces), cell_corners(192)
    on = wanted[0] == 1
    assert wanted[7, on].sum() == pytest.approx(2)
    np.testing.assert_allclose((corners + (wanted[1] + 1j * wanted[2]) * strides)[on], 91 + 70j)
    faces["sure"] = False
    doubted = targets(faces)
    assert not doubted[0].any() and not doubted[7, on].any() and doubted[7, 0] == 1


def test_a_profile_or_a_hidden_face_is_labelled_as_less_open():
    faces = np.zeros(3, FACE)
    faces["across"], faces["clarity"], faces["hidden"] = 1j, 0.9, (0, 0, 2)
    faces["landmarks"] = [1j * np.array([-x, x, 20j, 40j - x, 40j + x]) for x in (18, 4, 18)]
    frontal, profile, hidden = openness(faces)
    assert frontal == 1 and profile < 0.1 and hidden < 0.2


@needs_wheels
def test_scenes_get_their_roll_from_the_teacher_and_hold_a_photo_out(scenes, work):
    settings = TrainSettings(work=work, scenes=(scenes,))
    taught, held = Scenes(settings).sure, Scenes(settings, held_out=True).sure
    assert (taught["picture"].tolist(), held["picture"].tolist()) == (list(range(7)), [7])
    assert np.degrees(np.angle(taught["across"])) == pytest.approx([20] * 7, abs=9)


@needs_wheels
@pytest.mark.parametrize(
    ("table", "words"),
    [
        (None, "has no faces.csv"),
        (HEADER, "no faces to learn from"),
        (f"{HEADER}\ngone.png,1,1,9,9", r"line 2.*gone\.png"),
        ("file,x,y\n0.png,1,1", "line 2.*width"),
    ],
)
def test_a_bad_table_is_named(scenes, work, table, words):
    (scenes / "faces.csv").unlink()
    if table:
        (scenes / "faces.csv").write_text(table)
    with pytest.raises(TrainingError, match=words):
        Scenes(TrainSettings(work=work, scenes=(scenes,)))


@needs_wheels
@pytest.mark.slow
def test_both_networks_train_on_from_the_bundle(scenes, work):
    for network in ("detector", "verifier"):
        assert_trains(network, work, scenes=(scenes,), mixed_precision=True)


@needs_wheels
def test_an_upright_checkpoint_trains_on_from_portraits_as_a_first_pass(work, photos):
    (work / "wheels").symlink_to(WHEELS)
    upright = read_yunet(next(WHEELS.glob("yuface*")))
    del upright.config["any_roll"]
    upright.save(work / "detector.safetensors")
    settings = TrainSettings(work=work, data=(photos,), steps=1, batch=2, rate=1e-9)
    first_pass, image = Detector.load(train("detector", settings)), torch.rand(1, 3, 64, 64)
    assert first_pass.config["any_roll"]
    torch.testing.assert_close(first_pass(image), upright(image))
    torch.testing.assert_close(
        first_pass.rolled.heads[0][0].weight[1:5], upright.heads[0][2][0].weight
    )


def test_a_backbone_of_other_widths_is_refused(resnet):
    with pytest.raises(TrainingError, match="widths of a ResNet-18"):
        start_judge(Judge(), resnet)


def test_an_inset_keeps_its_face_and_drops_those_that_it_covers():
    cut, ground = np.full((192, 192, 3), 200, np.uint8), np.zeros((192, 192, 3), np.uint8)
    faces = np.zeros(2, FACE)
    faces["centre"], faces["height"], faces["sure"] = (30 + 30j, 160 + 160j), 30, True
    picture, (face,) = _inset(np.random.default_rng(0), cut, faces, ground)
    kept = round(face["centre"].real)
    assert face["sure"] and picture[kept - 10 : kept + 10, kept - 10 : kept + 10].all()
    assert not picture[190 - kept, 190 - kept].any()
