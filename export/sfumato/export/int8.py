"""An int8 copy of the identity encoder, which the CPU back end runs in two thirds of the time."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from sfumato.models.disennet import matcher_view
from sfumato.models.graph import Graph
from sfumato.runtime.sessions import onnxruntime, open_session

LEAST_COSINE = 0.99
_CALIBRATING, _CHECKING = 24, 8


@torch.no_grad()
def generated_views(styles: Graph, generator: Graph) -> np.ndarray:
    """N x 3 x 112 x 112 of the bundle's own faces, from dim to bright."""
    noise = torch.Generator().manual_seed(0)
    looks = torch.randn(_CALIBRATING + _CHECKING, 512, generator=noise)
    faces = torch.cat([matcher_view(generator(*styles(look))[0]) for look in looks.split(4)])
    light = 0.5 + 0.8 * torch.rand(len(faces), 1, 1, 1, generator=noise)
    return ((faces + 1) * light - 1).clamp(-1, 1).contiguous().numpy()


def write_int8(source: Path, out: Path, faces: np.ndarray) -> bool:
    """Write `out` only if it embeds faces that it was not calibrated on as `source` does."""
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

    class Calibration(CalibrationDataReader):
        batches = ({"face": face[None]} for face in faces[_CHECKING:])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.batches, None)

    with tempfile.TemporaryDirectory() as scratch:
        # The quantiser wants constant weights, and ours are cast from fp16.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = folded = str(Path(scratch, "folded.onnx"))
        exact = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        logging.disable(logging.WARNING)  # It advises pre-processing, which that was.
        try:
            # Without VNNI, sums of products saturate unless the weights keep to seven bits.
            quantize_static(
                folded,
                out,
                Calibration(),
                per_channel=True,
                reduce_range=True,
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
            )
        finally:
            logging.disable(logging.NOTSET)
    wanted, found = (
        torch.tensor(session.run(None, {"face": faces[:_CHECKING]})[0])
        for session in (exact, open_session(out))
    )
    holds = bool(F.cosine_similarity(wanted, found).mean() >= LEAST_COSINE)
    if not holds:
        out.unlink()
    return holds
