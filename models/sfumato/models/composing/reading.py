"""Reads from a face the few numbers that a new one is given: pose, outline, expression and light.

The mesh's own eyes, nose and lips give the expression and the `marks`, and nothing else.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.composing import light
from sfumato.models.graph import Graph
from sfumato.models.mesh import MESH_SIZE, FaceMesh

# Vertices, by MediaPipe's numbers.
OVAL = [
    *(10, 338, 297, 332, 284, 251, 389, 356, 454, 323, 361, 288, 397, 365, 379, 378, 400, 377),
    *(152, 148, 176, 149, 150, 136, 172, 58, 132, 93, 234, 127, 162, 21, 54, 103, 67, 109),
]
SKIN = [
    *(50, 101, 187, 123, 36, 205, 142, 280, 330, 411, 352, 266, 425, 371),
    *(6, 197, 195, 9, 151, 108, 337),
]
# Left, right, top and bottom: of the gap between the lips, and of each eye from the left.
MARKS = [61, 291, 13, 14, 33, 133, 159, 145, 362, 263, 386, 374]
_BROWS = [105, 334, 107, 336]
# The pose is fitted to these, with most weight on the middles of the eyes and under the nose.
_ANCHORS, _ANCHOR_WEIGHT = ([33, 133], [362, 263], [164]), 5
_RIGID = [*(vertex for group in _ANCHORS for vertex in group), *OVAL[:11], *OVAL[-10:], *SKIN]
# Each is the middle of some vertices. The first five are the usual landmarks.
_INNER = [
    *([33, 133], [362, 263], [1], [61], [291]),
    *([vertex] for vertex in (*_BROWS, 13, 168, 129, 358, 117, 346, 205, 425, 151)),
]
# The mesh ends on the forehead. These turn the hair about the head's own middle.
_SKULL = (
    (0, -0.55, 0.2),
    *((s * x, y, z) for s in (-1, 1) for x, y, z in ((0.27, -0.45, 0.25), (0.38, -0.2, 0.3))),
)
# The points of a reading: the mean face's inner ones, the face's own oval, and the mean skull.
CORNERS, BROWS = slice(3, 5), slice(5, 9)
OUTLINE = slice(len(_INNER), len(_INNER) + len(OVAL))
POINTS = OUTLINE.stop + len(_SKULL)
EXPRESSIONS = 5

_RESTING_WIDTH = 0.205  # Below this, a mouth's width tells who it is, and is not read.
_SHUT_GAP = 0.003


class ReadFace(Graph):
    """Places are shares of the view's side, from its middle.

    Outputs:
        points: The mean face in this one's pose, with this one's outline.
        expression: The gap between the lips; how far their corners are lifted, and drawn wider
            than at rest; the eyes' opening; and the brows' height. The last two tell who it is,
            so only their change may be used.
        facing: The sines of yaw and pitch, and the logit that the view shows a face.
    """

    def __init__(self, mesh: FaceMesh) -> None:
        mean = F.pad(mesh.mean, (0, 1), value=1)
        inner = torch.stack([mean[group].mean(0) for group in _INNER])
        anchors = [torch.full((1, len(group)), _ANCHOR_WEIGHT / len(group)) for group in _ANCHORS]
        weights = torch.block_diag(*anchors, torch.eye(len(_RIGID) - sum(map(len, _ANCHORS))))
        super().__init__(
            {"portrait": (3, MESH_SIZE, MESH_SIZE)},
            ("points", "marks", "expression", "light", "facing"),
            mesh=mesh,
            chosen=torch.tensor([*_RIGID, *OVAL, *SKIN, *MARKS, *_BROWS]),
            to_pose=torch.linalg.pinv(weights @ mean[_RIGID]) @ weights,
            usual=torch.cat([inner, F.pad(torch.tensor(_SKULL), (0, 1), value=1)]),
            to_slope=torch.linalg.pinv(mean[SKIN][:, [0, 1, 3]])[:2].T.contiguous(),
        )

    def forward(self, view: Tensor) -> tuple[Tensor, ...]:
        vertices, presence = self.mesh(view)
        counts = [len(part) for part in (_RIGID, OVAL, SKIN, MARKS, _BROWS)]
        rigid, oval, skin, marks, brows = vertices.index_select(1, self.chosen).split(counts, 1)
        pose = self.to_pose @ rigid  # Rows: where the mean face's x, y, z and origin go.
        inner, skull = (self.usual @ pose).split([len(_INNER), len(_SKULL)], 1)
        axes = pose[:, :2]
        lengths = axes.square().sum(2, True)
        upright = torch.cat([marks, brows], 1) @ (axes / lengths).transpose(1, 2)
        return (
            torch.cat([inner, oval, skull], 1)[..., :2],
            marks[..., :2],
            _expression(upright),
            light.measure(view, skin[..., :2], self.to_slope),
            torch.cat([(axes / lengths.sqrt())[..., 2], presence], 1),
        )


def _expression(upright: Tensor) -> Tensor:
    """From the marks and the brows, as they would be on the mean face from the front."""
    x, y = upright.unbind(2)
    widths, heights = x[:, 1:12:4] - x[:, 0:12:4], y[:, 3:12:4] - y[:, 2:12:4]
    parts = (
        (heights[:, 0] - _SHUT_GAP).clamp(0.0, 0.1),
        (y[:, 2] - y[:, :2].mean(1)).clamp(-0.04, 0.04),
        (widths[:, 0] - _RESTING_WIDTH).clamp(0.0, 0.06),
        heights[:, 1:].sum(1) / widths[:, 1:].sum(1).clamp(min=0.01),
        (y[:, 4:6].mean(1) + y[:, 8:10].mean(1)) / 2 - y[:, 12:].mean(1),
    )
    return torch.stack(parts, 1)
