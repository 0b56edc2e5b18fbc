"""The paper profile from users' files to a served bundle, at narrow widths."""

import argparse
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from sfumato.clients import Client, Options
from sfumato.export.bundling import export_bundle
from sfumato.models.network import read_notes
from sfumato.models.paper.arcface import ArcFace
from sfumato.models.paper.disennet import FullDisenNet
from sfumato.models.paper.san import PaperSan
from sfumato.models.paper.stylegan2 import ModulatedConv, StyleGan2
from sfumato.models.parser import Parser
from sfumato.pipeline import Engine
from sfumato.server import local_server
from sfumato.training.celebamask import PARTS, read_celebamask
from sfumato.training.importers.checkpoints import read_arcface, read_stylegan2
from sfumato.training.settings import TrainingError, TrainSettings
from sfumato.training.train import restore, train
from tests.server.test_cluster import ISOLATED


def rosinality_checkpoint(path, generator):
    state = {}
    for name, value in generator.state_dict().items():
        kind, *rest = name.split(".")
        if kind == "dense":
            state[f"style.{int(rest[0]) + 1}.{rest[1]}"] = value
        elif kind != "mean_style":
            state[name] = value
    state["convs.0.conv.blur.kernel"] = state["to_rgbs.0.upsample.kernel"] = torch.ones(4, 4)
    torch.save({"g_ema": state, "args": argparse.Namespace(size=16)}, path)
    return path


@pytest.fixture(scope="module")
def celebamask(tmp_path_factory, portraits):
    root = tmp_path_factory.mktemp("CelebAMask-HQ")
    (root / "CelebA-HQ-img").mkdir()
    (root / "CelebAMask-HQ-mask-anno" / "0").mkdir(parents=True)
    for number, portrait in enumerate(portraits):
        Image.fromarray(portrait).resize((600, 600)).save(root / "CelebA-HQ-img" / f"{number}.jpg")
        for part, (top, left, side) in {"skin": (140, 120, 280), "l_eye": (220, 290, 50)}.items():
            mask = np.zeros((512, 512, 3), np.uint8)
            mask[top : top + side, left : left + side] = 255
            Image.fromarray(mask).save(
                root / "CelebAMask-HQ-mask-anno" / "0" / f"{number:05}_{part}.png"
            )
    rows = "".join(f"{number}.jpg {number}.5 -3 1\r\n" for number in range(len(portraits)))
    (root / "CelebAMask-HQ-pose-anno.txt").write_text(f"6\r\nYaw Pitch Raw\r\n{rows}")
    return root


@pytest.fixture(scope="module")
def paper(tmp_path_factory, celebamask, photos):
    work = tmp_path_factory.mktemp("paper")
    restore(None, TrainSettings(work=work, profile="paper"))
    torch.manual_seed(0)
    FullDisenNet(16, width=2).save(work / "disennet.safetensors")
    torch.save(ArcFace((1, 1, 1, 1), 4, 16).state_dict(), work / "backbone.pth")
    rosinality_checkpoint(work / "stylegan2.pt", StyleGan2((8, 8, 4), depth=2))
    settings = TrainSettings(work=work, profile="paper", steps=2, batch=2)
    train("encoder", replace(settings, weights=work / "backbone.pth"))
    train("generator", replace(settings, weights=work / "stylegan2.pt"))
    train("parser", replace(settings, data=(celebamask,)))
    train("mapper", replace(settings, data=(celebamask,)))
    PaperSan(784, 16, 1, members=2, width=2).save(work / "san.safetensors")
    for network in ("disennet", "classifiers", "san"):
        train(network, replace(settings, data=(photos,)))
    return replace(settings, data=(photos,))


@pytest.mark.slow
def test_it_trains_exports_and_serves(paper, portraits, tmp_path):
    assert Parser.load(paper.checkpoint("parser")).config["classes"] == 19
    export_bundle(paper.work, tmp_path / "bundle", "mine")
    with Engine(tmp_path / "bundle", "cpu") as engine:
        assert (engine.info.profile, engine.info.bundle_name) == ("paper", "mine")
        with local_server(engine) as server, Client(server.address) as client:
            (face,) = client.protect(portraits[0], Options(key="k")).faces
            (grey,) = client.protect(portraits[0], Options(mode="gender", encoding="raw")).faces
    assert face.status == grey.status == "protected"
    assert np.ptp(grey.crop.to_array(), axis=2).max() <= 1


@pytest.mark.slow
def test_it_trains_in_mixed_precision(paper, tmp_path):
    work = shutil.copytree(paper.work, tmp_path / "work")
    path = train("disennet", replace(paper, work=work, steps=3, mixed_precision=True))
    assert '"steps": 3' in read_notes(path)["position"]


@pytest.mark.slow
def test_two_processes_train_on_different_batches(paper, tmp_path):
    # torchrun's rendezvous listens on every interface, so it gets a network with only loopback.
    if not shutil.which("ip") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs network namespaces and iproute2")
    alone, together = (shutil.copytree(paper.work, tmp_path / name) for name in ("one", "two"))
    train("disennet", replace(paper, work=alone, steps=3))
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    command += [
        "-m",
        "sfumato.cli",
        "train",
        "disennet",
        "--profile=paper",
        "--steps=3",
        "--batch=2",
    ]
    command += [f"--work={together}", f"--data={paper.data[0]}"]
    isolated = [*ISOLATED, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command]
    subprocess.run(isolated, check=True, timeout=300, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    paths = [work / "disennet.safetensors" for work in (paper.work, alone, together)]
    start, one, two = (FullDisenNet.load(path).seed.weight for path in paths)
    assert (two - start).abs().mean() > 1e-7
    assert (two - one).abs().mean() > 0.1 * (one - start).abs().mean()


def test_celebamask_gives_classes_poses_and_mirrored_sides(celebamask, tmp_path):
    data = read_celebamask(TrainSettings(work=tmp_path), celebamask)
    names = ["background", *PARTS]
    assert [names[data.labels[0][spot]] for spot in ((5, 5), (180, 128), (120, 155))] == [
        "background",
        "skin",
        "l_eye",
    ]
    assert names[data.mirrored[names.index("l_eye")]] == "r_eye"
    assert data.poses[2].tolist() == [2.5, -3]


def test_an_imported_generator_draws_the_same_picture(tmp_path):
    original = StyleGan2((8, 8, 4), depth=2)
    imported = read_stylegan2(rosinality_checkpoint(tmp_path / "g.pt", original))
    z = torch.randn(2, original.style_count, 512)
    torch.testing.assert_close(
        imported(imported.style(z, 1)), original(original.style(z, 1)), atol=1e-3, rtol=1e-3
    )


def test_shared_weight_modulation_equals_the_papers_per_sample_weights():
    conv, x, style = ModulatedConv(4, 6, 3), torch.randn(1, 4, 5, 5), torch.randn(1, 512)
    weight = conv.weight[0] * conv.modulation(style)[:, :, None, None]
    weight = weight / weight.square().sum((1, 2, 3), keepdim=True).sqrt()
    torch.testing.assert_close(
        conv(x, style), torch.conv2d(x, weight, padding=1), atol=1e-4, rtol=1e-4
    )


def test_the_default_sizes_are_the_published_ones():
    with torch.device("meta"):
        counts = [sum(p.numel() for p in net.parameters()) for net in (StyleGan2(), ArcFace())]
    assert [round(count / 1e6, 1) for count in counts] == [30.0, 43.6]


@pytest.mark.parametrize("read", [read_arcface, read_stylegan2])
@pytest.mark.parametrize("content", [torch.nn.ReLU(), {"other": torch.zeros(1)}])
def test_pickled_code_and_other_networks_are_refused(read, content, tmp_path):
    torch.save(content, tmp_path / "weights.pt")
    with pytest.raises(TrainingError, match=r"weights\.pt is not"):
        read(tmp_path / "weights.pt")
