from collections import Counter

import cv2
import numpy as np
import pytest

from sfumato.media.codec import encode_image
from sfumato.pipeline import InputError, Job, Options, Protector, Status, Stream
from sfumato.pipeline.geometry import FFHQ_XY
from tests.pipeline.scenes import difference, embedding, inside, intercept, protect, scene


def crop_of(engine, image, **options):
    return protect(engine, image, **options).faces[0].crop


def test_a_protected_face_looks_different_and_matches_its_own_person_best(engine, portraits):
    crops = [crop_of(engine, portrait, key="k") for portrait in portraits]
    assert min(difference(*pair) for pair in zip(crops, portraits, strict=True)) > 20
    before, after = (np.array([embedding(engine, p) for p in side]) for side in (portraits, crops))
    assert (after @ before.T).argmax(1).tolist() == list(range(len(portraits)))


def test_only_embedding_layout_and_key_decide_the_crop(engine, portraits, monkeypatch):
    assert difference(*(crop_of(engine, p, subject_id="s") for p in portraits[:2])) > 1
    first = {}

    def same_as_first(graph, inputs, outputs):
        return (
            first.setdefault(graph, outputs)
            if graph in ("encoder", "encoder2", "parser")
            else outputs
        )

    intercept(monkeypatch, engine, same_as_first)
    np.testing.assert_array_equal(*(crop_of(engine, p, subject_id="s") for p in portraits[:2]))


def test_looks_follow_the_key_the_content_and_the_subject(engine, portraits):
    photo, retouched = portraits[0], portraits[0].copy()
    retouched[0, 0] ^= 1
    usual = crop_of(engine, photo, key="a")
    np.testing.assert_array_equal(usual, crop_of(engine, photo, key=b"a"))
    assert difference(usual, crop_of(engine, photo, key="b")) > 15
    assert difference(usual, crop_of(engine, retouched, key="a")) > 15
    assert (
        difference(*(crop_of(engine, p, key="a", subject_id="s") for p in (photo, retouched))) < 1
    )


def test_less_strength_is_nearer_to_the_real_face(engine, portraits):
    photo = portraits[1]
    distances = [
        difference(photo, crop_of(engine, photo, aligned=True, strength=s)) for s in (0, 0.5, 1)
    ]
    assert distances == sorted(distances)
    assert distances[0] < 4


def test_a_track_reuses_its_virtual_face_until_the_pose_moves(engine, portraits, monkeypatch):
    runs = Counter()
    intercept(monkeypatch, engine, lambda graph, _, outputs: runs.update([graph]) or outputs)
    stream, photo = Stream("camera"), portraits[0]
    for _ in range(4):
        protect(engine, photo, stream, FFHQ_XY[None])
    assert (runs["generator"], runs["attributes"], runs["encoder"]) == (1, 1, 1)
    turned = FFHQ_XY.copy()
    turned[2, 0] += 42
    assert protect(engine, photo, stream, turned[None]).faces[0].track == 1
    assert runs["generator"] == 2


def test_the_pose_alone_turns_a_head_whose_layout_is_kept(engine, portraits, monkeypatch):
    run, yaw = engine.backend.run, []

    def turn(graph, inputs, outputs):
        return outputs | {"pose": np.float32([[yaw[-1], 0]])} if graph == "parser" else outputs

    intercept(monkeypatch, engine, turn)
    for portrait in portraits[:3]:
        for degrees in (-20, 20):
            yaw.append(degrees)
            small = cv2.resize(crop_of(engine, portrait), (128, 128), interpolation=cv2.INTER_AREA)
            crop = small.transpose(2, 0, 1)[None].astype(np.float32) / 127.5 - 1
            assert run("parser", {"crop": crop})["pose"][0, 0] == pytest.approx(degrees, abs=12)


def test_a_mixed_batch_gives_each_job_its_solo_result(engine, portraits):
    def jobs():
        stream = Stream("camera")
        return [
            Job(
                scene((portraits[0], 10, 10, 200), (portraits[1], 250, 60, 180)),
                Options(output="frame"),
            ),
            *(Job(scene((portraits[2], x, 30, 220)), stream=stream) for x in (40, 46, 52)),
            Job(portraits[3], Options(strength=0.6, background="keep")),
        ]

    for together, job in zip(engine.process(jobs()), jobs(), strict=True):
        (alone,) = engine.process([job])
        assert [face.box for face in together.faces] == [face.box for face in alone.faces]
        pictures = [r.faces[0].crop if r.frame is None else r.frame for r in (together, alone)]
        assert difference(*pictures) < 0.01


def test_frame_output_replaces_the_head_and_leaves_the_rest_and_the_input(engine, portraits):
    picture = scene((portraits[0], 30, 80, 150))
    untouched = picture.copy()
    result = protect(engine, picture, output="frame")
    (face,) = result.faces
    assert face.status is Status.PROTECTED and face.crop is None
    assert difference(inside(result.frame, face.box), inside(picture, face.box)) > 12
    np.testing.assert_array_equal(result.frame[:, 260:], picture[:, 260:])
    np.testing.assert_array_equal(picture, untouched)


def test_a_kept_background_shows_bystanders_only_protected(engine, portraits):
    picture = scene((portraits[0], 100, 30, 256), (portraits[1], 296, 40, 60))
    options = {"landmarks_xy": FFHQ_XY[None] + (100, 30), "background": "keep"}
    near, far = protect(engine, picture, **options).faces
    x, y, width, height = far.box
    shown = near.crop[y - 30 :, x - 100 :][:height, :width]
    assert difference(shown, inside(picture, far.box)) > 12


@pytest.mark.parametrize("side", [112, 256, 1024])
def test_a_tight_crop_is_found(engine, portraits, side):
    tight = cv2.resize(portraits[0][40:230, 33:223], (side, side))
    assert protect(engine, tight).faces[0].status is Status.PROTECTED


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_sideways_face_is_found_by_setting_or_by_trial(engine, portraits, degrees):
    upright = scene((portraits[0], 60, 30, 256))
    sideways = np.rot90(upright, degrees // 90)
    wanted = crop_of(engine, upright, subject_id="s")
    told = crop_of(engine, sideways, subject_id="s", rotation=degrees, stream=Stream())
    other = crop_of(engine, scene((portraits[2], 60, 30, 256)), subject_id="s")
    for found in (told, crop_of(engine, sideways, subject_id="s")):
        assert difference(wanted, found) < difference(wanted, other) / 2


def test_callers_landmarks_do_not_leave_other_faces_in_a_frame(engine, portraits):
    picture = scene((portraits[0], 0, 30, 256), (portraits[3], 290, 60, 180))
    given = FFHQ_XY[None] + (0, 30)
    assert len(protect(engine, picture, landmarks_xy=given).faces) == 1
    assert len(protect(engine, picture, landmarks_xy=given, output="frame").faces) == 2


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (700, 3)])
def test_a_sliver_has_no_faces(engine, shape):
    result = protect(engine, np.zeros((*shape, 3), np.uint8), output="frame")
    assert result.faces == () and result.frame.shape == (*shape, 3)


BLANK = np.zeros((64, 80, 3), np.uint8)


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (Job(BLANK[..., 0]), "H x W x 3"),
        (Job(BLANK.astype(float)), "uint8"),
        (Job(BLANK, aligned=True), "square"),
        (Job(BLANK, landmarks_xy=np.zeros((5, 2))), "K x 5 x 2"),
        (Job(BLANK, landmarks_xy=np.full((1, 5, 2), np.nan)), "finite"),
        (Job(BLANK, landmarks_xy=FFHQ_XY[None] * 9), "inside the image"),
        (Job(BLANK, timestamp_s=np.inf), "timestamp"),
        (Job(BLANK, Options(member=0)), "only in the gender mode"),
    ],
)
def test_a_bad_job_gets_its_cause_and_the_others_go_on(engine, job, cause):
    bad, good = engine.process([job, Job(BLANK)])
    assert isinstance(bad, InputError) and cause in str(bad)
    assert good.faces == ()


@pytest.mark.parametrize(
    "options", [{"mode": "blur"}, {"strength": 2}, {"strength": np.nan}, {"rotation": 45}]
)
def test_bad_options_name_the_field(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Options(**options)


def test_the_protector_takes_paths_bytes_and_arrays(tmp_path, portraits):
    path = tmp_path / "é.png"
    path.write_bytes(encode_image(portraits[0], "png"))
    with Protector(key="k", backend="cpu") as protector:
        crops = [
            protector.protect(image).faces[0].crop
            for image in (path, str(path), path.read_bytes(), portraits[0])
        ]
        with pytest.raises(InputError):
            protector.protect(b"not a picture")
    assert all(np.array_equal(crop, crops[0]) for crop in crops)
