"""The gender and both modes, on the shipped bundle."""

import json
import shutil

import numpy as np
import pytest

from sfumato.pipeline import Engine, Job, Options, Reason, Status, Stream
from sfumato.pipeline.errors import InputError, UnsupportedError
from sfumato.pipeline.geometry import FFHQ_XY, matcher_transform
from sfumato.runtime.bundle import open_bundle
from tests.pipeline.scenes import (
    difference,
    embedding,
    inside,
    intercept,
    is_masked,
    protect,
    scene,
)


def maleness(engine, crop):
    backend = engine.backend
    face = backend.warp([backend.upload(crop)], [matcher_transform(FFHQ_XY)], (112, 112))
    chance = float(backend.run("labels", {"face": face})["labels"][0, 0])
    return np.log((chance + 1e-30) / (1 - chance + 1e-7))


def chosen_member(face):
    (member,) = (n for n, crop in enumerate(face.member_crops) if np.array_equal(crop, face.crop))
    return member


def whiten(name, inputs, outputs):
    """A SAN that paints the middle of its crop white, and leaves the rest as it was."""
    if name.startswith("san"):
        outputs["protected"] = inputs["crop"].copy()
        outputs["protected"][:, :, 100:200, 85:170] = 1
    return outputs


def test_every_member_changes_the_face_and_keeps_the_person(engine, portraits):
    for portrait in portraits[3:]:
        (face,) = protect(engine, portrait, aligned=True, mode="gender", all_members=True).faces
        assert len({crop.tobytes() for crop in face.member_crops}) == engine.info.members == 5
        for crop in face.member_crops:
            assert 0.1 < difference(crop, portrait) < 25
            assert embedding(engine, crop) @ embedding(engine, portrait) > 0.55


def test_members_run_from_a_female_aim_to_a_male_one(engine, portraits):
    for portrait in portraits:
        face = protect(engine, portrait, aligned=True, mode="gender", all_members=True).faces[0]
        assert maleness(engine, face.member_crops[0]) < maleness(engine, face.member_crops[-1])


def test_key_and_subject_choose_the_member(engine, portraits):
    def member(portrait, key):
        options = {"mode": "gender", "all_members": True, "subject_id": "ada", "key": key}
        return chosen_member(protect(engine, portrait, aligned=True, **options).faces[0])

    members = [member(portraits[0], str(key)) for key in range(16)]
    assert len(set(members)) >= 4
    assert [member(portraits[1], str(key)) for key in range(4)] == members[:4]


def test_a_track_keeps_its_member_and_rides_out_one_bad_estimate(engine, portraits, monkeypatch):
    stream, seen = Stream("camera"), []

    def flip_once(name, inputs, outputs):
        if name == "labels":
            outputs["labels"][:] = 0 if len(seen) == 2 else 1
        if name.startswith("san"):
            seen.append((name, inputs["labels"][0, 0]))
        return outputs

    intercept(monkeypatch, engine, flip_once)
    for x in range(4):
        protect(engine, scene((portraits[0], 100 + x, 40, 220)), stream, mode="gender")
    assert len(seen) == 4 and len({name for name, _ in seen}) == 1
    assert min(label for _, label in seen) > 0.8


def test_a_mixed_batch_equals_its_jobs_alone(engine, portraits):
    wishes = [{"mode": "gender", "member": n} for n in (4, 0, 4, 2)] + [{"mode": "both"}, {}]
    jobs = [Job(p, Options(**wish)) for p, wish in zip(portraits, wishes, strict=True)]
    for job, together in zip(jobs, engine.process(jobs), strict=True):
        (alone,) = engine.process([job])
        assert difference(together.faces[0].crop, alone.faces[0].crop) < 0.05


def test_strength_scales_the_change(engine, portraits):
    changes = [
        difference(face.crop, portraits[0])
        for strength in (0, 0.5, 1)
        for face in protect(
            engine, portraits[0], aligned=True, mode="gender", member=2, strength=strength
        ).faces
    ]
    assert changes[0] == 0 and changes[1] == pytest.approx(changes[2] / 2, rel=0.25)


def test_a_frame_changes_around_the_head_alone(engine, portraits):
    picture = scene((portraits[0], 20, 40, 220))
    result = protect(engine, picture, mode="gender", output="frame", member=2)
    box = result.faces[0].box
    assert difference(inside(result.frame, box), inside(picture, box)) > 1
    assert np.array_equal(result.frame[:, 280:], picture[:, 280:])


@pytest.fixture
def neighbours(portraits):
    """Two faces so close that each lies in the other's crop, and their landmarks."""
    picture = np.hstack([portraits[0][:, :185], portraits[1][:, 75:]])
    return picture, np.stack([FFHQ_XY, FFHQ_XY + np.array([110, 0])])


def test_a_neighbours_crop_does_not_bring_back_a_real_face(engine, neighbours, monkeypatch):
    intercept(monkeypatch, engine, whiten)
    picture, landmarks = neighbours
    frame = protect(engine, picture, None, landmarks, mode="gender", output="frame").frame
    assert (frame[120:180, 100:150] == 255).all() and (frame[120:180, 215:265] == 255).all()
    first, second = protect(engine, picture, None, landmarks, mode="gender").faces[:2]
    assert (first.crop[120:180, 220:250] == 255).all() and (second.crop[120:180, 5:35] == 255).all()


def test_a_masked_neighbour_is_masked_in_a_crop_too(neighbours):
    picture, landmarks = neighbours
    with Engine(backend="cpu", max_faces=1, lazy=True) as capped:
        first, second = protect(capped, picture, None, landmarks, mode="gender").faces[:2]
    assert second.reason is Reason.OVER_CAP
    assert is_masked(first.crop, (220, 120, 30, 60))


@pytest.mark.parametrize(
    ("mode", "graph"),
    [("gender", "labels"), ("gender", "san3"), ("both", "labels"), ("both", "neutral")],
)
def test_a_fault_masks_the_face(engine, portraits, monkeypatch, mode, graph):
    def spoil(name, inputs, outputs):
        return {key: value * np.nan for key, value in outputs.items()} if name == graph else outputs

    intercept(monkeypatch, engine, spoil)
    result = protect(engine, portraits[0], mode=mode, output="frame", all_members=mode == "gender")
    (face,) = result.faces
    assert (face.status, face.reason, face.member_crops) == (Status.MASKED, Reason.MODEL_FAULT, ())
    assert is_masked(result.frame, face.box)


def test_an_untouched_face_is_not_passed_off_as_protected(engine, portraits, monkeypatch):
    def idle(name, inputs, outputs):
        return {"protected": inputs["crop"], "change": np.zeros(1)} if name == "san1" else outputs

    intercept(monkeypatch, engine, idle)
    assert protect(engine, portraits[0], mode="gender", member=1).faces[0].status is Status.MASKED


@pytest.mark.parametrize(("mode", "layouts"), [("identity", 3), ("both", 1)])
def test_in_both_mode_the_real_layout_does_not_reach_the_look(
    engine, portraits, monkeypatch, mode, layouts
):
    seen = set()

    def watch(name, inputs, outputs):
        if name == "mapper":
            seen.add(inputs["layout"].tobytes())
        return outputs

    intercept(monkeypatch, engine, watch)
    for portrait in portraits[:3]:
        assert protect(engine, portrait, mode=mode, subject_id="ada").faces[0].crop is not None
    assert len(seen) == layouts


@pytest.mark.parametrize("broken", [False, True])
def test_in_both_mode_a_san_retouches_the_drawn_face_or_it_is_masked(
    engine, portraits, monkeypatch, broken
):
    seen = {}

    def watch(name, inputs, outputs):
        if name == "disennet":
            seen["drawn"] = outputs["protected"]
        if name.startswith("san"):
            seen["given"], seen["made"] = inputs["crop"], outputs["protected"]
            return {key: value * (np.nan if broken else 1) for key, value in outputs.items()}
        return outputs

    intercept(monkeypatch, engine, watch)
    (face,) = protect(engine, portraits[0], mode="both").faces
    np.testing.assert_array_equal(seen["given"], seen["drawn"])
    if broken:
        assert (face.crop, face.reason) == (None, Reason.MODEL_FAULT)
    else:
        np.testing.assert_array_equal(face.crop, engine.backend.quantise(seen["made"]))


def test_both_mode_hides_the_face_and_keeps_it_matchable(engine, portraits):
    crops = [protect(engine, portrait, mode="both").faces[0].crop for portrait in portraits]
    before, after = (np.array([embedding(engine, p) for p in side]) for side in (portraits, crops))
    assert (after @ before.T).argmax(1).tolist() == list(range(len(portraits)))
    assert min(map(difference, crops, portraits)) > 20


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mode": "gender", "member": 5}, "from 0 to 4"),
        ({"mode": "gender", "member": -1}, "from 0 to 4"),
        ({"mode": "both", "all_members": True}, "only in the gender mode"),
        ({"mode": "gender", "background": "replace"}, "background"),
    ],
)
def test_impossible_wishes_are_refused(engine, portraits, options, words):
    error = protect(engine, portraits[0], **options)
    assert isinstance(error, InputError) and words in str(error)


def test_a_bundle_without_a_san_offers_the_other_modes(portraits, tmp_path):
    folder = shutil.copytree(open_bundle().folder, tmp_path / "bundle")
    manifest = json.loads((folder / "manifest.json").read_text())
    for name in ("labels", "neutral", *(f"san{member}" for member in range(5))):
        del manifest["graphs"][name]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with Engine(folder, "cpu", lazy=True) as engine:
        engine.warm_up()
        assert (engine.info.modes, engine.info.members) == (("identity", "pseudonym"), 0)
        assert isinstance(protect(engine, portraits[0], mode="gender"), UnsupportedError)
