import cv2
import numpy as np
import pytest

from sfumato.benchmarks.recall.cases import Case, Label
from sfumato.benchmarks.tracking.clips import Frame, filmed, in_turn
from sfumato.benchmarks.tracking.scoring import LineUp, Record, is_altered, play
from sfumato.pipeline import Face, Output, Status
from tests.pipeline.scenes import embedding


def test_a_clip_is_thinned_to_a_rate_and_keeps_its_labels(tmp_path):
    writer = cv2.VideoWriter(
        clip := tmp_path / "a.avi", cv2.VideoWriter.fourcc(*"MJPG"), 30, (32, 32)
    )
    for _ in range(14):
        writer.write(np.zeros((32, 32, 3), np.uint8))
    writer.release()
    rows = "frame,person,x,y,width,height,valid\n5,1,0,0,8,8,1\n6,2,1,2,8,9,0\n"
    clip.with_suffix(".csv").write_text(rows, "utf-8-sig")
    frames = list(filmed(clip, 5))
    assert [frame.time_s for frame in frames] == pytest.approx([0, 0.2, 0.4])
    assert [frame.people for frame in frames] == [{}, {2: Label((1, 2, 8, 9), valid=False)}, {}]


@pytest.mark.parametrize(
    ("x", "side", "levels", "altered"),
    [(150, 20, 40, True), (60, 20, 40, False), (150, 4, 40, False), (150, 20, 10, False)],
)
def test_only_a_plain_change_far_from_faces_alters_a_frame(x, side, levels, altered):
    before = np.zeros((200, 200, 3), np.uint8)
    after = cv2.rectangle(before.copy(), (x, 40, side, side), (levels,) * 3, cv2.FILLED)
    assert is_altered(before, after, np.array([[30, 30, 30, 30]])) == altered


def test_a_face_that_is_masked_or_missed_has_no_head():
    record, box = Record(), (0, 0, 40, 50)
    frame = Frame(0, np.zeros((60, 60, 3), np.uint8), {7: Label(box)})
    for status in (Status.PROTECTED, Status.MASKED, Status.PROTECTED, None):
        record.add_faces(frame, [Face(box=box, status=status, track=1)] * bool(status))
    assert (record.heads, record.changes) == ({7: [True, False, True, False]}, 3)


def test_a_visit_names_only_the_person_whose_track_it_was(engine, portraits):
    def matcher(view):
        return embedding(engine, view.image)

    people = [Case(one, [Label(tuple(engine.detect(one)[0].box))]) for one in portraits[:2]]
    record = play(engine, [in_turn(people, 2, 1)], Output.CROPS)
    assert LineUp(engine, matcher, portraits[2:4]).named(record) == len(record.visits) == 2
    record.owners = {1: record.owners[2], 2: record.owners[1]}
    assert LineUp(engine, matcher, portraits[:2]).named(record) == 0
