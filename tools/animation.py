"""Draws the README's animation: `python tools/animation.py`. Its people are all generated."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from sfumato.pipeline import Engine, Job, Options, Output, Stream
from sfumato.pipeline.results import unwrap
from sfumato.pipeline.track.looks import look_noise

_FRAMES, _FRAME_MS = 28, 110
_LOOKS = (b"31", b"285", b"12")
_SMEAR_PX = 45  # The last sitter could not be matched, and so is masked.


def _sitter(engine: Engine, look: bytes, phase: float) -> np.ndarray:
    """A generated person who turns and passes through shade."""
    backend = engine.backend
    styles = backend.run("styles", {"look": look_noise(look)[None]})
    face = backend.quantise(backend.run("generator", styles)["virtual"])
    side = engine.framing.parser_px
    small = backend.warp([face], [engine.framing.from_crop(side)], (side, side))
    layout = backend.run("parser", {"crop": small})["layout"]
    pose = np.array([[14 * np.sin(phase), 0]], np.float32)
    mixed = backend.run("mapper", styles | {"layout": layout, "pose": pose})["mixed"]
    face = backend.quantise(backend.run("generator", {"styles": mixed})["virtual"])
    return cv2.convertScaleAbs(face, alpha=0.85 + 0.15 * np.cos(phase))


def main() -> None:
    streams, options = [Stream(look) for look in _LOOKS], Options(output=Output.FRAME, key="demo")
    frames = []
    with Engine(backend="cpu") as engine:
        for number in range(_FRAMES):
            row = []
            for index, (look, stream) in enumerate(zip(_LOOKS, streams, strict=True)):
                before = _sitter(engine, look, 2 * np.pi * number / _FRAMES + index)
                if look == _LOOKS[-1]:
                    before = cv2.blur(before, (_SMEAR_PX, _SMEAR_PX // 3))
                job = Job(before, options, stream, timestamp_s=number * _FRAME_MS / 1000)
                result = unwrap(*engine.process([job]))
                row += [before, np.asarray(result.frame)]
            frames.append(Image.fromarray(np.hstack(row)))
    path = Path(__file__).parents[1] / "docs/animation.webp"
    # Each is a key frame, since differences between frames come out as blocks.
    frames[0].save(
        path,
        append_images=frames[1:],
        duration=_FRAME_MS,
        quality=60,
        kmin=0,
        kmax=1,
        save_all=True,
    )


if __name__ == "__main__":
    main()
