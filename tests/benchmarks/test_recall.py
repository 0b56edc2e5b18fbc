import numpy as np

from sfumato.benchmarks.recall import count
from sfumato.media.codec import encode_image
from sfumato.pipeline import Engine
from sfumato.pipeline.find.detections import Detection
from tests.pipeline.scenes import scene


def test_it_counts_covered_missed_and_extra_faces(engine, portraits, tmp_path):
    picture = scene((portraits[0], 0, 40, 200), (portraits[1], 250, 40, 200))
    (tmp_path / "pair.png").write_bytes(encode_image(picture, "png"))
    others = [
        Detection(np.array([200.0, 260, side, side]), np.zeros((5, 2)), 1) for side in (40, 10)
    ]
    fates = count(engine, lambda image: [engine.detect(image)[0], *others], tmp_path / "pair.png")
    assert fates == {"protected": 1, "missed": 1, "extra": 1}


def test_a_face_boxed_otherwise_counts_only_when_a_mask_hides_it(portraits, tmp_path):
    picture = scene((portraits[0], 0, 40, 220), (portraits[1], 250, 60, 160))
    (tmp_path / "pair.png").write_bytes(encode_image(picture, "png"))
    with Engine(backend="cpu", max_faces=1) as engine:
        noses = [face.landmarks_xy[2] for face in engine.detect(picture)]
        small = [Detection(np.array([*nose - 12, 24, 24]), np.zeros((5, 2)), 1) for nose in noses]
        fates = count(engine, lambda image: small, tmp_path / "pair.png")
    assert fates == {"masked": 1, "missed": 1, "extra": 2}
