"""Every face is found, at any roll and size, and nothing else is."""

from itertools import islice

import cv2
import numpy as np
import pytest

from sfumato.benchmarks.recall.cases import rolled
from sfumato.media.codec import decode_image
from sfumato.media.video import read_video
from sfumato.pipeline import Engine, Job, Options, Stream
from sfumato.pipeline.find.candidates import CANDIDATE
from sfumato.pipeline.find.fields import is_combed
from sfumato.pipeline.geometry import FFHQ_XY
from sfumato.runtime.errors import ModelError
from tests.pipeline.scenes import count_runs, difference, embedding, intercept, protect, scene

MIDDLE = np.array([127.5, 127.5])
FACE_SHARE = 0.72  # Of a portrait's side.


def turned(portrait, degrees):
    return rolled(portrait, MIDDLE, degrees, 1, 256)


def covers(faces, x, y):
    return any(0 < x - f.box[0] < f.box[2] and 0 < y - f.box[1] < f.box[3] for f in faces)


@pytest.mark.parametrize("stream", [None, "first frame"])
def test_faces_at_any_roll_are_found_beside_an_upright_one(engine, portraits, stream):
    places = [(20 + 150 * (n % 4), 20 + 150 * (n // 4), 50 + 8 * n) for n in range(12)]
    placed = [(turned(portraits[n % 6], 30 * n), *place) for n, place in enumerate(places)]
    picture = scene(*placed, size=(640, 480))
    with Engine(backend="cpu", max_faces=1, lazy=True) as quick:
        faces = protect(quick, picture, stream and Stream()).faces
    assert [covers(faces, x + side / 2, y + side / 2) for x, y, side in places] == [True] * 12
    assert len(faces) == 12


@pytest.mark.parametrize("degrees", [50, 90, 180, 235])
def test_a_rolled_face_is_protected_as_its_owner(engine, portraits, degrees):
    (face,) = protect(engine, scene((turned(portraits[0], degrees), 100, 40, 220))).faces
    owner, stranger = (embedding(engine, p) @ embedding(engine, face.crop) for p in portraits[:2])
    assert owner > 0.55 > stranger


def test_each_close_up_gives_one_protected_face(engine, portraits):
    for portrait in portraits[:3]:
        result = protect(engine, cv2.resize(portrait[32:224, 32:224], (1024, 1024)))
        assert [face.status for face in result.faces] == ["protected"]


def test_a_face_that_is_mostly_beyond_the_edge_is_masked(engine, portraits):
    for portrait in portraits[:5]:
        picture = scene((portrait, 160, 80, 160))[:, 258:].copy()
        (face,) = protect(engine, picture, Stream()).faces
        assert face.status == "masked" and covers([face], 8, 170)


def test_a_carpet_at_the_edge_gets_no_mask_over_the_room(engine, shared):
    frames = read_video(shared / "data/scenes/room-cctv-walk-and-turn.mp4")
    stream = Stream()
    for frame in islice(frames, 90, 103):
        assert all(face.box[2] < 200 for face in protect(engine, frame.image, stream).faces)


def test_a_small_face_in_front_of_a_large_one_is_kept(engine, portraits):
    picture = scene((portraits[0], 0, 0, 640), (portraits[1], 200, 430, 130), size=(640, 640))
    assert len(engine.detect(picture)) == 2


@pytest.mark.parametrize("side", [40, 130, 300])
@pytest.mark.parametrize("width", [1600, 2900])
def test_a_face_between_tiles_is_found_once_and_no_tile_is_large(
    engine, portraits, monkeypatch, side, width
):
    widths = []
    intercept(
        monkeypatch,
        engine,
        lambda _, inputs, out: widths.extend(np.shape(inputs.get("image"))[3:]) or out,
    )
    engine.detect(scene(size=(width, 32)))
    # Neighbouring tiles share 192 px.
    left = max(widths) - 96 - side // 2
    (face,) = engine.detect(scene((portraits[0], left, 10, side), size=(width, side + 20)))
    assert np.abs(face.landmarks_xy - (FFHQ_XY / 256 * side + (left, 10))).max() < 0.1 * side
    assert max(widths) <= 1536


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "height", "stream"), [((3840, 2160), 28, "camera"), ((8000, 6000), 36, None)]
)
def test_small_faces_in_large_pictures_are_found(portraits, size, height, stream):
    side = round(height / FACE_SHARE)
    places = [(size[0] * (n + 1) // 13, size[1] * (n * 5 % 12 + 1) // 13) for n in range(12)]
    picture = scene(*((portraits[n % 6], x, y, side) for n, (x, y) in enumerate(places)), size=size)
    with Engine(backend="cpu", max_faces=1, lazy=True) as quick:
        faces = protect(quick, picture, stream and Stream()).faces
    assert all(covers(faces, x + side / 2, y + side / 2) for x, y in places)


def test_the_smallest_face_sets_the_scale_of_the_search(portraits):
    picture = scene((portraits[0], 20, 20, 14), (portraits[1], 200, 60, 200))
    for smallest, count in ((8, 2), (100, 1)):
        with Engine(backend="cpu", smallest_face=smallest, lazy=True) as engine:
            assert len(engine.detect(picture)) == count


def test_quality_falls_with_the_view_until_the_face_is_masked(engine, portraits):
    pictures = [cv2.GaussianBlur(portraits[0], (0, 0), blur) for blur in (0.1, 5, 11)]
    sharp, soft, hopeless = (protect(engine, picture).faces[0] for picture in pictures)
    assert sharp.quality > 0.7 and sharp.quality > soft.quality > hopeless.quality
    assert (sharp.status, hopeless.status, hopeless.reason) == ("protected", "masked", "poor_view")
    given = [protect(engine, picture, aligned=True).faces[0].quality for picture in pictures]
    assert given == pytest.approx([sharp.quality, soft.quality, hopeless.quality], abs=0.15)


@pytest.mark.parametrize("places", [(200, 224), (40, 330), (None, 330)])
def test_neither_field_of_a_combed_frame_shows_the_face(engine, portraits, places):
    first, second = (scene((portraits[0], x, 100, 90)) if x else scene() for x in places)
    combed = first.copy()
    combed[1::2] = second[1::2]
    result = protect(engine, combed, Stream(), output="frame")
    assert [face.status for face in result.faces] == ["protected"] * bool(places[0])
    for parity, x in enumerate(places):
        if x:
            middle = np.s_[130 + parity : 170 : 2, x + 28 : x + 62]
            assert difference(result.frame[middle], combed[middle]) > combed[middle].std() / 4


@pytest.mark.parametrize("height", [320, 321])
def test_fine_stripes_change_nothing_away_from_faces(engine, portraits, height):
    picture = scene((portraits[0], 20, 100, 120), size=(480, height))
    picture[:, 240:] += np.random.default_rng(0).integers(0, 40, (height, 240, 3), np.uint8)
    picture[40:120:2, 300:420] = 20
    result = protect(engine, picture, output="frame")
    assert is_combed(picture) and [face.status for face in result.faces] == ["protected"]
    assert (result.frame[:, 200:] == picture[:, 200:]).all()


def test_a_progressive_picture_is_left_as_it_is(portraits):
    noise = np.random.default_rng(0).integers(0, 256, (481, 640, 3), np.uint8)
    ruled = scene()
    ruled[::8] = 0
    for picture in (portraits[0], noise, ruled, noise[:3, :3], noise[:, :1]):
        assert not is_combed(picture)


def test_a_batch_shares_each_run_of_the_verifier(engine, portraits, monkeypatch):
    monkeypatch.setattr(engine.backend, "max_batch", 64)
    runs = count_runs(monkeypatch, engine)
    engine.process([Job(portrait, Options()) for portrait in portraits[:3]])
    assert runs["locator"] + runs["verifier"] <= 4


@pytest.mark.parametrize("broken", ["locator", "verifier"])
def test_a_broken_verifier_returns_no_picture(engine, portraits, monkeypatch, broken):
    def spoil(graph, _, outputs):
        return {"reading": outputs["reading"] * np.nan} if graph == broken else outputs

    intercept(monkeypatch, engine, spoil)
    with pytest.raises(ModelError, match=broken):
        protect(engine, scene((portraits[0], 160, 80, 160))[:, 258:].copy(), output="frame")


@pytest.mark.slow
def test_photos_of_no_face_get_no_head_and_few_masks(engine, shared):
    paths = sorted((shared / "data" / "no-faces").glob("*.jpg"))
    found = [protect(engine, decode_image(path.read_bytes())).faces for path in paths]
    assert not [face for faces in found for face in faces if face.status == "protected"]
    assert sum(map(bool, found)) <= 0.15 * len(paths)


@pytest.mark.parametrize(
    ("x", "first", "upright", "judged"),
    [(240, -1.6, -2, False), (20, -1.6, -2, True), (240, 0, 0, True), (240, 2, 5, False)],
)
def test_the_judge_is_spared_what_is_hopeless_or_plain(
    engine, monkeypatch, x, first, upright, judged
):
    one = np.zeros(1, CANDIDATE)
    one[["centre", "width", "height", "across", "first"]] = x + 160j, 120, 150, 1, first
    one["upright"] = one["judged"] = np.nan
    monkeypatch.setattr("sfumato.pipeline.find.sweeps.propose", lambda *_: one)

    def doubtful(graph, _, outputs):
        if graph == "locator":
            outputs["reading"][:, 0] = upright
        return outputs

    intercept(monkeypatch, engine, doubtful)
    runs = count_runs(monkeypatch, engine)
    engine.detect(scene())
    assert bool(runs["verifier"]) == judged


def test_the_judge_cannot_leave_bare_what_the_detector_is_sure_of(engine, portraits, monkeypatch):
    def dismiss(graph, _, outputs):
        if graph in ("locator", "verifier"):
            outputs["reading"][:, 0] = -9
        return outputs

    intercept(monkeypatch, engine, dismiss)
    (face,) = protect(engine, scene((portraits[0], 100, 40, 220))).faces
    assert face.reason == "uncertain" and covers([face], 210, 160)


def test_both_faces_of_a_dissolve_are_found(engine, portraits):
    first, second = scene((portraits[0], 20, 60, 180)), scene((portraits[1], 280, 60, 180))
    faces = engine.detect(cv2.addWeighted(first, 0.8, second, 0.2, 0))
    assert covers(faces, 110, 160) and covers(faces, 370, 160)
