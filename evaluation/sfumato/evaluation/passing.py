"""Makes a short, poor clip of a photo, to compare a visit's crop with a single frame's."""

import zlib
from dataclasses import replace

import cv2
import numpy as np

from sfumato.evaluation.views import View, off_centre
from sfumato.kernels.warp import resample
from sfumato.media.codec import decode_image, encode_image
from sfumato.pipeline import Engine, Job, Options, Output, Result, Stream

FRAMES = 8
FACE_PX = 32, 96
_SIDE = 192
_MOST_SMEAR_PX = 7


def clip_of(subject: View, random: np.random.Generator) -> list[np.ndarray]:
    """The face grows as if it came nearer, through random motion blur, noise and JPEG."""
    frames, box = [], subject.face.box
    for face_px in np.geomspace(*FACE_PX, FRAMES):
        scale = face_px / box[3]
        x, y = _SIDE / 2 - scale * (box[:2] + box[2:] / 2) + random.uniform(-2, 2, 2)
        frame = resample(subject.image, np.array([[scale, 0, x], [0, scale, y]]), (_SIDE, _SIDE))
        frame = cv2.blur(frame, (int(random.integers(1, _MOST_SMEAR_PX + 1)), 1))
        noisy = (frame + random.normal(0, 3, frame.shape)).clip(0, 255).astype(np.uint8)
        frames.append(decode_image(encode_image(noisy, "jpeg", 60)))
    return frames


def pass_by(engine: Engine, subject: View, options: Options) -> dict[str, np.ndarray | None]:
    """The crops of one protected frame, drawn at random, and of the visit."""
    seed = zlib.crc32(subject.image.tobytes())
    random, stream = np.random.default_rng(seed), Stream(str(seed))
    options = replace(options, output=Output.CROPS, visits=True, all_members=False)
    frames = clip_of(subject, random)
    results = engine.process([Job(frame, options, stream) for frame in frames])
    faces = [
        min(result.faces, key=lambda face: off_centre(face.box, frames[0]))
        for result in results
        if isinstance(result, Result) and result.faces
    ]
    protected = [face for face in faces if face.crop is not None]
    if not protected:
        return {"single_frame": None, "visit": None}
    visits = {visit.track: visit.crop for visit in engine.finish(stream)}
    single = protected[random.integers(len(protected))]
    return {"single_frame": single.crop, "visit": visits.get(protected[-1].track)}
