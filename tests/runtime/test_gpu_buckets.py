from itertools import product

import cv2
import numpy as np
import pytest

from sfumato.kernels.candidates import STRIDES
from sfumato.pipeline import Job, Stream
from sfumato.pipeline.find.tiles import _tiles
from sfumato.pipeline.protect.modes import MODES
from sfumato.runtime.backends import open_backend
from sfumato.runtime.bundle import open_bundle
from sfumato.runtime.errors import ModelError
from sfumato.runtime.gpu.buckets import BATCHES, CANVASES, canvas_for, pieces
from sfumato.runtime.gpu.features import FEATURES, HIGH_EFFORT, graphs_for, needing
from sfumato.runtime.gpu.networks import Runner
from tests.pipeline.scenes import intercept
from tests.runtime.doubles import machine
from tests.runtime.doubles.host import open_host
from tests.runtime.doubles.torch_cuda import pose_as_gpu


def test_pieces_cover_any_batch_in_the_fewest_runs():
    for count in range(1, 200):
        runs = list(pieces(count, BATCHES))
        assert [row for first, rows, _ in runs for row in range(first, first + rows)] == [
            *range(count)
        ]
        assert len(runs) == -(-count // max(BATCHES))
        assert all(size in BATCHES and rows <= size <= max(4, 2 * rows) for _, rows, size in runs)


@pytest.fixture(params=["onnx", "torch"])
def detect(request, monkeypatch, engine):
    """The detector's maps on a double, in fp32, and on the CPU."""
    pose_as_gpu(monkeypatch)
    machine.small_buckets(monkeypatch, ((256, 256), (288, 320)))
    monkeypatch.setattr(Runner, "precisions", lambda *_: ["fp32"])
    bundle = machine.only("detector")
    gpu = open_host(bundle) if request.param == "onnx" else open_backend("torch", bundle)

    def maps(backend, pictures):
        image = np.stack(pictures).transpose(0, 3, 1, 2) / np.float32(127.5) - 1
        outputs = backend.run("detector", {"image": backend.upload(image)})
        return [backend.download(outputs[f"map{stride}"]) for stride in STRIDES]

    return lambda pictures: zip(maps(gpu, pictures), maps(engine.backend, pictures), strict=True)


def test_padded_pictures_give_the_maps_of_the_picture_itself(detect, portraits):
    crowd = np.vstack([np.hstack(portraits[:3]), np.hstack(portraits[3:6])])
    for pictures in (
        [cv2.resize(portrait, (192, 160)) for portrait in portraits[:3]],
        [cv2.resize(crowd, (320, 96))],
    ):
        for found, wanted in detect(pictures):
            np.testing.assert_allclose(found, wanted, atol=5e-4)
    with pytest.raises(ModelError, match="not multiples of 32"):
        detect([np.zeros((100, 96, 3), np.uint8)])
    with pytest.raises(ModelError, match="no canvas holds 352 x 96"):
        detect([np.zeros((96, 352, 3), np.uint8)])


@pytest.mark.parametrize("size", [(640, 480), (1920, 1080), (3840, 2160), (8000, 6000), (40, 9000)])
def test_every_tile_of_the_search_has_a_canvas(size):
    for degrees, smallest_px in product((0, 90), (8, 15, 20)):
        for tile in _tiles(size, degrees, smallest_px):
            assert canvas_for(*tile.size[::-1], CANVASES) in CANVASES


@pytest.mark.parametrize("shape", [(480, 640), (720, 1280), (1280, 720), (1080, 1920)])
def test_common_streams_are_searched_with_no_padding(engine, monkeypatch, shape):
    searched = []

    def note(graph, inputs, outputs):
        searched.append(inputs["image"].shape[2:] if graph == "detector" else ())
        return outputs

    intercept(monkeypatch, engine, note)
    engine.process([Job(np.zeros((*shape, 3), np.uint8), stream=Stream())])
    assert max(searched) in CANVASES


@pytest.mark.parametrize("lost", ["pseudonym", "san3", "neutral", "refine"])
def test_a_failed_optional_graph_disables_only_what_needs_it(lost):
    graphs = open_bundle().manifest.graphs
    kept = set(graphs_for(FEATURES.keys() - needing([lost]), graphs))
    gone = {mode for mode, recipe in MODES.items() if not recipe.graphs <= kept}
    gone |= {HIGH_EFFORT} if "refine" not in kept else set()
    wanted = {"san3": {"gender", "both"}, "neutral": {"both"}, "refine": {HIGH_EFFORT}}
    assert gone == needing([lost]) == wanted.get(lost, {lost})
