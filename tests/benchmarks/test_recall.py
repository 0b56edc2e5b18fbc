import cv2
import numpy as np
import pytest

from sfumato.benchmarks.recall import scoring
from sfumato.benchmarks.recall.__main__ import measure, table
from sfumato.benchmarks.recall.cases import Case, Label, Paster
from sfumato.benchmarks.recall.reference import count
from sfumato.benchmarks.recall.tools import Answer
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


def test_a_face_is_hidden_only_if_the_middle_of_its_rolled_box_changes():
    before = np.random.default_rng(0).integers(100, 256, (100, 100, 3), np.uint8)
    label, rim, middle = Label((40, 10, 20, 80), roll_degrees=90), before.copy(), before.copy()
    rim[:42] = rim[58:] = 0
    middle[44:56, 26:74] = 0
    assert scoring.is_hidden(before, middle, label) and not scoring.is_hidden(before, rim, label)


def test_only_changes_away_from_faces_count_as_far():
    before, boxes = scene(size=(100, 100)), [np.array([10, 10, 10, 10])]
    after = before.copy()
    after[:28, :28] = 0
    assert not scoring.is_altered(before, after, boxes)
    after[90:, 90:] = 0
    assert scoring.is_altered(before, after, boxes)


def test_a_cut_face_is_labelled_where_it_shows_at_each_edge():
    photo = scene(size=(300, 300))
    photo[100:200, 110:190] = 255
    paster = Paster([Case(photo, [Label((110, 100, 80, 100), clear=True)])], [Case(scene())])
    for edge, case in enumerate(paster.cut(4, 0.5)):
        x, y, width, height = case.labels[0].box
        assert cv2.boundingRect(np.uint8(case.image[..., 0] > 212)) == pytest.approx(
            (x, y, width, height), abs=2
        )
        assert (x, y, 640 - x - width, 480 - y - height)[edge] == pytest.approx(0)
        assert width / height == pytest.approx(1.6 if edge % 2 else 0.4)


@pytest.mark.slow
def test_the_table_tells_a_tool_that_does_nothing_from_one_that_blanks_all(portraits, tmp_path):
    for name, picture in (("faces", scene((portraits[0], 0, 0, 128))), ("empty", scene())):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.png").write_bytes(encode_image(picture, "png"))
    (tmp_path / "faces/faces.csv").write_text("file,x,y,width,height\na.png,26,24,75,95")
    tools = {
        "idle": lambda cases: (Answer(case.image, []) for case in cases),
        "blank": lambda cases: (Answer(np.zeros_like(case.image)) for case in cases),
    }
    lines = list(table(measure(tools, tmp_path / "faces", tmp_path / "empty", 1)))
    assert {
        "| Labelled faces hidden, 32 px and more | 1 | 0.0% | 100.0% |",
        "| Clear faces that get a new face | 1 | 0.0% |  |",
        "| Photos with no face that get a mark | 1 | 0.0% | 100.0% |",
        "| Rolled faces that come through: first frames | 6 | 100.0% | 0.0% |",
        "| Faces cut by the edge that come through: 33% in view | 2 | 100.0% | 0.0% |",
        "| Faces of 36 px at 8000 x 6000 that come through | 48 | 100.0% | 0.0% |",
    } <= set(lines)
