"""Of the mesh, only pose, outline and expression come out."""

import pytest
import torch

from sfumato.models.catalogue import load_network
from sfumato.models.composing.reading import MARKS, OVAL, SKIN, ReadFace
from sfumato.runtime.bundle import open_bundle

CORNERS = {"mouth": [61, 291], "left eye": [33, 133], "right eye": [362, 263]}


@pytest.fixture(scope="module")
def read():
    mesh = load_network(*open_bundle().weight_paths("mesh"))
    graph, view = ReadFace(mesh), torch.rand(1, 3, 192, 192, generator=torch.manual_seed(0))

    def outputs(change):
        vertices = mesh.mean.clone()
        change(vertices)
        mesh.forward = lambda _: (vertices[None], torch.ones(1, 1))
        found = dict(zip(graph.outputs, graph(view), strict=True))
        # The eyes' opening and the brows' height are used only for their change in a track.
        lips = found["expression"][0, :3]
        return torch.cat([found["points"].flatten(), lips, found["light"][0], found["facing"][0]])

    return outputs


def test_the_shapes_of_eyes_brows_nose_and_lips_have_no_effect(read):
    def reshape(vertices):
        placing = {*OVAL, *SKIN, *MARKS, 164}
        others = [vertex for vertex in range(len(vertices)) if vertex not in placing]
        vertices[others] += 0.03 * torch.randn(len(others), 3)
        for left, right in CORNERS.values():  # Narrower, about the same middle.
            step = 0.15 * (vertices[right] - vertices[left])
            vertices[left] += step
            vertices[right] -= step
        vertices[[159, 386], 1] -= 0.01

    def at_rest(vertices):
        vertices[CORNERS["mouth"], 0] *= 0.9

    plain, other = read(at_rest), read(lambda v: (at_rest(v), reshape(v)))
    assert (plain - other).abs().max() < 1e-4


@pytest.mark.parametrize("vertex", [152, 14], ids=["the chin", "the lower lip"])
def test_outline_and_expression_do(read, vertex):
    def lower(vertices):
        vertices[vertex, 1] += 0.03

    assert (read(lower) - read(lambda _: None)).abs().max() > 0.02
