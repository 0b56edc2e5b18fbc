"""The SAN's groups, schemes and trainers. Every label here is made up."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.utils.flop_counter import FlopCounterMode

from sfumato.models.catalogue import load_network
from sfumato.models.paper.san import Autoencoder, PaperSan
from sfumato.pipeline.geometry import FFHQ_XY
from sfumato.runtime.bundle import open_bundle
from sfumato.training.gender.classifiers import entropy_diversity
from sfumato.training.gender.groups import Groups
from sfumato.training.gender.probes import Gap, fit_estimator, fit_probe
from sfumato.training.gender.readers import general_models
from sfumato.training.importers.resnet import ResNet
from sfumato.training.photos import Photos
from sfumato.training.settings import TrainingError, TrainSettings
from sfumato.training.train import train


def groups_of(folder, header, rows, encoding="utf-8"):
    """Two flat photos for each person, whose grey level is 20 times their row's number, mod 160."""
    paths = []
    for number in range(len(rows)):
        paths.append(folder / f"p{number // 2}" / f"{number}.png")
        paths[-1].parent.mkdir(exist_ok=True)
        Image.new("L", (8, 8), number % 8 * 20).save(paths[-1])
    lines = [header, *(f"p{n // 2}/{n}.png,{row}" for n, row in enumerate(rows))]
    (folder / "labels.csv").write_text("\r\n".join(lines), encoding)
    photos = SimpleNamespace(paths=paths, digest="", landmarks_xy=[FFHQ_XY] * len(paths))
    photos.warp = lambda *arguments: Photos.warp(photos, *arguments)
    return Groups(TrainSettings(data=(folder,)), photos)


EIGHT = [f"{g},{age},{race}" for g in "FM" for age in (25, 70) for race in ("a", "b")]


def test_eight_groups_give_eight_prototypes_and_opposites_differ_in_gender_alone(tmp_path):
    groups = groups_of(tmp_path, "File,Gender,Age,Race", EIGHT * 2, "utf-8-sig")
    san = PaperSan(4, members=1, width=2)
    san.prototypes.copy_(groups.prototypes(224))
    own, opposite = san.both_prototypes(groups.known(np.arange(8), "cpu"))
    levels = [
        ((side.mean((1, 2, 3)) + 1) * 127.5 / 20).round().tolist() for side in (own, opposite)
    ]
    assert levels == [[0, 1, 2, 3, 4, 5, 6, 7], [4, 5, 6, 7, 0, 1, 2, 3]]


@pytest.mark.parametrize(
    ("rows", "count"),
    [
        (["F,,", "M,,", ",30,a"], 2),
        (["F,25,a", "F,70,a", "M,25,a", "M,70,b", "M,,"], 4),
        (["F,25,a", "F,25,b", "M,25,a", "M,70,b"], 4),
    ],
)
def test_fewer_labels_give_fewer_prototypes(tmp_path, rows, count):
    prototypes = groups_of(tmp_path, "file,gender,age,race", rows).prototypes(4)
    assert len(prototypes) == count and prototypes.isfinite().all()


def test_the_three_schemes(tmp_path):
    rows = [f"{'FM'[n // 2 % 2]},{'b' if n < 40 else 'a'}" for n in range(200)]
    groups = groups_of(tmp_path, "file,gender,ethnicity", rows)
    assert (groups.repeats("E1", 5, 0) == 1).all()

    by_subject = groups.repeats("E2", 5, 0)
    assert set(by_subject.ravel()) == {1, 5}
    assert (by_subject == 5).sum(1).tolist() == [20] * 5 and (by_subject == 5).sum(0).max() == 1
    assert np.array_equal(by_subject[:, ::2], by_subject[:, 1::2])

    by_race = groups.repeats("E3", 5, 0)
    assert (by_race[:, :40] == 41).sum(1).tolist() == [4] * 5 and (by_race[:, 40:] == 1).all()
    assert len({row.tobytes() for row in by_race}) == 5
    drawn = groups.draw(np.random.default_rng(0), 2000, by_race[0])
    assert (by_race[0, drawn] == 41).mean() > 0.25 and groups.male[drawn].mean() == 0.5


def test_the_minority_is_the_papers_even_if_no_race_is_commoner_than_another(tmp_path):
    rows = [f"{gender},{race}" for race in ("Indian", "Black", "White", "") for gender in "FM"]
    minority = groups_of(tmp_path, "file,gender,race", rows).minority
    np.testing.assert_array_equal(minority[::2], [0, 1, 0, np.nan])


def test_missing_labels_are_named(tmp_path):
    with pytest.raises(TrainingError, match="both genders"):
        groups_of(tmp_path, "file,gender", ["M", "M"])
    with pytest.raises(TrainingError, match="ambiguous"):
        groups_of(tmp_path, "file,gender", ["0", "1"])
    groups = groups_of(tmp_path, "file,gender", ["F", "M"])
    for scheme, words in (("E3", "'race' column"), ("E4", "unknown scheme")):
        with pytest.raises(TrainingError, match=words):
            groups.repeats(scheme, 5, 0)


@pytest.mark.parametrize(("right", "entropy"), [([0, 5], 0), ([2, 3], 1), ([4, 5], 0.25)])
def test_entropy_diversity(right, entropy):
    assert entropy_diversity(np.arange(5)[:, None] < np.array(right)) == entropy


def test_probes_and_the_estimator_read_a_planted_label_and_no_other():
    torch.manual_seed(0)
    male = torch.arange(400) % 2 == 1
    noise = torch.randn(400, 300)
    features = noise + 0.4 * male[:, None] + 7
    scores = features @ fit_probe(features, male)
    torch.testing.assert_close(scores[male].mean(0) - scores[~male].mean(0), torch.full((2,), 2.0))
    weights, bias, error = fit_estimator(features[:200], male[:200])
    assert (
        error < 0.05 and ((features[200:] @ weights + bias > 0) == male[200:]).float().mean() > 0.95
    )
    assert fit_estimator(noise, male)[2] > 0.35


def test_a_gap_closes_only_if_the_change_has_no_side_effect_that_stands_out():
    torch.manual_seed(0)
    male = torch.arange(2000) % 2 == 1
    common, rare = torch.ones(60), torch.tensor([0.0] * 58 + [1, -1])
    features = torch.randn(2000, 60) + 5 * torch.randn(2000, 1) * common
    features[male, :4] += 3
    gap, push = Gap.fit(features, male), torch.tensor([[1.4], [-0.6]])

    def left(change):
        return gap.left(push * change, push).norm().item()

    assert left(0 * gap.across) == pytest.approx(1) and left(gap.across / 2) < 1e-5
    # People differ along `common` anyway, so a side effect of the same length there says little.
    plain, hidden = (left(gap.across / 2 + way / way.norm()) for way in (rare, common))
    assert plain > 10 * hidden


def multiply_adds(network, *inputs):
    with FlopCounterMode(display=False) as counter:
        network(*inputs)
    return counter.get_total_flops() / 2


def test_the_papers_network_has_its_published_size_and_ours_under_a_fifth_of_the_work():
    paper, prototype = Autoencoder(), torch.zeros(1, 3, 224, 224)
    assert sum(parameter.numel() for parameter in paper.parameters()) == 324_248
    work = multiply_adds(paper, prototype[:, :1], prototype, prototype)
    assert round(work / 1e9, 1) == 3.8
    ours = load_network(*open_bundle().weight_paths("san"))
    assert multiply_adds(ours, torch.zeros(1, 3, 256, 256), torch.ones(1, 1), 0) < work / 5


def test_a_backbone_is_read_or_refused(resnet, work):
    stages = ResNet(resnet, "cpu").stages(torch.zeros(1, 3, 64, 64))
    assert [stage.shape[-1] for stage in stages] == [16, 8, 4, 2]
    with pytest.raises(TrainingError, match="not a ResNet"):
        ResNet(work / "parser.safetensors", "cpu")


@pytest.fixture
def dinov2(tmp_path):
    import transformers

    config = transformers.Dinov2Config(hidden_size=12, num_hidden_layers=3, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "dinov2")
    return tmp_path / "dinov2"


def test_a_folder_that_holds_no_transformer_is_refused(tmp_path):
    with pytest.raises(TrainingError, match="DINOv2 folder"):
        general_models(TrainSettings(transformer=tmp_path))


@pytest.mark.slow
def test_classifiers_and_a_san_train_from_labelled_photos(work, photos, resnet, dinov2):
    settings = TrainSettings(work=work, data=(photos,), steps=3, batch=4, samples=4)
    settings = replace(settings, backbone=resnet, transformer=dinov2)
    with pytest.raises(TrainingError, match="sfumato train classifiers"):
        train("san", settings)
    stored = load_file(train("classifiers", replace(settings, scheme="E3")))
    assert len({stored[f"members.{n}.0.0.weight"].sum().item() for n in range(5)}) == 5

    (work / "san.safetensors").unlink()
    san = load_network(train("san", settings))
    assert len(san.prototypes) == 2 and san.gender_gap.any() and san.estimator.weight.any()
    crop = 2 * torch.rand(1, 3, 256, 256) - 1
    assert max((san(crop, torch.ones(1, 1), n) - crop).abs().max() for n in range(5)) > 1e-4


@pytest.mark.slow
def test_a_stored_san_resumes_and_takes_the_labels_own_groups(work, photos):
    settings = TrainSettings(work=work, data=(photos,), steps=1, batch=4, samples=4)
    train("classifiers", settings)
    before = load_network(work / "san.safetensors")
    rows = [f"n{n:06}/0001_01.JPG,{'FM'[n % 2]},{25 + 20 * (n // 2)}" for n in range(6)]
    aged = shutil.copytree(photos, work / "photos")
    (aged / "labels.csv").write_text("\n".join(["file,gender,age", *rows]))
    for steps in (1, 2):
        after = load_network(train("san", replace(settings, data=(aged,), steps=steps)))
    assert len(after.prototypes) == 4 and after.estimator.weight.any(1).all()
    assert 0 < (after.places - before.places).abs().max() < 1e-3


def test_a_batch_with_no_room_for_a_photo_is_refused(work, photos):
    with pytest.raises(TrainingError, match="--batch of 2 or more"):
        train("san", TrainSettings(work=work, data=(photos,), steps=1, batch=1))
