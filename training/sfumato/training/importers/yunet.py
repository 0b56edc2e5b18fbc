"""Reads YuNet-n from the exported symbols of the library in its author's `yuface` wheel."""

import io
import zipfile
from pathlib import Path
from typing import cast

import numpy as np
import torch
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection
from torch import Tensor

from sfumato.models.detector import HEADS, Detector


def _arrays(wheel_path: Path) -> dict[str, Tensor]:
    with zipfile.ZipFile(wheel_path) as wheel:
        blob = wheel.read("yuface/libfacedetection.so")
    library = ELFFile(io.BytesIO(blob))
    arrays = {}
    table = cast(SymbolTableSection, next(library.iter_sections("SHT_DYNSYM")))
    for symbol in table.iter_symbols():
        if symbol.name.endswith(("_weight", "_bias")):
            # An all-zero array lives in .bss, and so has no bytes in the file.
            offset = next(library.address_offsets(symbol["st_value"]), None)
            count = symbol["st_size"] // 4
            values = (
                np.zeros(count, "<f4")
                if offset is None
                else np.frombuffer(blob, "<f4", count, offset)
            )
            arrays[symbol.name] = torch.tensor(values)
    return arrays


def read_yunet(wheel_path: Path) -> Detector:
    """The published detector, frozen."""
    arrays = _arrays(wheel_path)
    units = {"stem.2": "backbone__model0_dp"}
    for stage in range(5):
        units |= {f"stages.{stage}.{i}": f"backbone__model{stage + 1}_dp{i + 1}" for i in (0, 1)}
    for level in range(3):
        units[f"laterals.{level}"] = f"neck__lateral_convs__{level}"
        for index, head in enumerate(HEADS):
            units[f"heads.{level}.{index}"] = f"bbox_head__multi_level_{head}__{level}"

    # The first convolution is stored as 3 x 3 BGR pixels, padded to 32 values.
    stem = arrays["backbone__model0_pw_weight"].view(16, 32)[:, :27].reshape(16, 3, 3, 3)
    state = {
        "stem.0.weight": stem.permute(0, 3, 1, 2).flip(1),
        "stem.0.bias": arrays["backbone__model0_pw_bias"],
    }
    for ours, theirs in units.items():
        width = len(arrays[f"{theirs}_pw_bias"])
        state[f"{ours}.0.weight"] = arrays[f"{theirs}_pw_weight"].view(width, -1, 1, 1)
        state[f"{ours}.0.bias"] = arrays[f"{theirs}_pw_bias"]
        state[f"{ours}.1.weight"] = (
            arrays[f"{theirs}_dw_weight"].view(9, width).T.reshape(width, 1, 3, 3)
        )
        state[f"{ours}.1.bias"] = arrays[f"{theirs}_dw_bias"]
    detector = Detector()
    detector.load_state_dict(state)
    return detector.eval().requires_grad_(False)
