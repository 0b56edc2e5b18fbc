import re

import numpy as np
import pytest

from sfumato.pipeline import Engine, InputError, Job, Options, Protector, Stream
from sfumato.pipeline.protect.pseudonym import rotation
from sfumato.pipeline.track.looks import look_seed
from tests.pipeline.scenes import KEY, count_runs, difference, embedding, intercept, protect, scene

OTHER_KEY = "another key that is long enough"


def pseudonym(engine, picture, key=KEY, **options):
    return protect(engine, picture, mode="pseudonym", key=key, **options).faces[0].crop


def likeness(engine, first, second):
    """Cosines between two lists of faces, each about its own mean."""
    sides = [np.array([embedding(engine, face) for face in faces]) for faces in (first, second)]
    sides = [side - side.mean(0) for side in sides]
    first, second = (side / np.linalg.norm(side, axis=1, keepdims=True) for side in sides)
    return first @ second.T


@pytest.fixture(scope="module")
def gallery(engine, portraits):
    return [pseudonym(engine, portrait) for portrait in portraits]


@pytest.fixture
def few_steps(monkeypatch):
    monkeypatch.setattr("sfumato.pipeline.protect.refine.STEPS", 1)


def test_a_pseudonym_changes_its_face_less_than_at_full_force(engine, portraits, monkeypatch):
    (plain,) = engine.virtual_faces(Job(portraits[0], Options(mode="pseudonym", key=KEY)))
    mild = difference(pseudonym(engine, portraits[0]), plain)
    monkeypatch.setattr("sfumato.pipeline.protect.pseudonym._FORCE", 1)
    assert 0.7 < mild / difference(pseudonym(engine, portraits[0]), plain) < 0.95


def test_a_keys_face_is_drawn_once_and_a_faulty_one_is_not_kept(engine, portraits, monkeypatch):
    key = "a key that no other test has"
    with monkeypatch.context() as patch:

        def spoil(graph, _, outputs):
            return {n: t * np.nan for n, t in outputs.items()} if graph == "attributes" else outputs

        intercept(patch, engine, spoil)
        assert pseudonym(engine, portraits[0], key) is None
    first, runs = pseudonym(engine, portraits[0], key), count_runs(monkeypatch, engine)
    assert pseudonym(engine, portraits[1], key) is not None
    assert np.array_equal(pseudonym(engine, portraits[0], key), first) and not runs["generator"]


@pytest.fixture(scope="module")
def later(portraits):
    """Other pictures of the same people."""
    return [scene((portrait[:, ::-1] // 5 * 4, 90, 40, 190)) for portrait in portraits]


def test_pseudonyms_match_under_their_key_and_nothing_else(engine, portraits, gallery, later):
    same = likeness(engine, [pseudonym(engine, picture) for picture in later], gallery)
    assert same.argmax(1).tolist() == list(range(6)) and same.diagonal().mean() > 0.6
    for probes in (portraits, [pseudonym(engine, picture, OTHER_KEY) for picture in portraits]):
        assert abs(likeness(engine, probes, gallery).diagonal().mean()) < 0.2


def test_the_crops_of_one_key_share_one_virtual_face(engine, portraits):
    first, second, other = (
        engine.virtual_faces(Job(portraits[n], Options(mode="pseudonym", key=key)))[0]
        for n, key in ((0, KEY), (2, KEY), (0, OTHER_KEY))
    )
    assert (first == second).all() and difference(first, other) > 10


def test_a_pseudonym_lies_at_right_angles_to_its_owner():
    turns = rotation(b"seed", (8, 16, 16))
    np.testing.assert_allclose(turns @ turns.swapaxes(1, 2), [np.eye(16)] * 8, atol=1e-6)
    np.testing.assert_allclose(turns, -turns.swapaxes(1, 2))


def test_stored_galleries_keep_their_rotation_and_their_space(engine):
    turns = rotation(look_seed(b"secret", b"key", "rotation"), (8, 16, 16))
    assert [*turns[0, 0, 1:3], turns[7, 15, 0]] == pytest.approx(
        [0.0385990, -0.1161163, 0.0984435], abs=1e-6
    )
    assert engine.info.pseudonym_space == "b6ee6c1780b7"


def test_a_secret_changes_the_pseudonym_and_makes_a_short_key_safe(portraits, gallery):
    with Engine(backend="cpu", secret=b"the server's own secret", lazy=True) as other:
        assert difference(pseudonym(other, portraits[0]), gallery[0]) > 10
        other.check(Options(mode="pseudonym", key="k"))
        with pytest.raises(InputError, match=r"needs the gallery's key.*--allow-weak-key"):
            other.check(Options(mode="pseudonym"))


@pytest.mark.parametrize(
    ("wish", "words"),
    [
        ({}, "needs a key"),
        ({"key": "fifteen letters"}, "easy to guess.*--allow-weak-key"),
        ({"key": KEY, "strength": 0.9}, "strength 1"),
    ],
)
def test_a_pseudonym_that_would_be_worthless_is_refused(engine, portraits, wish, words):
    error = protect(engine, portraits[0], mode="pseudonym", **wish)
    assert isinstance(error, InputError) and re.search(words, str(error))


@pytest.mark.usefixtures("few_steps")
def test_a_gallery_with_a_weak_key_stays_usable_and_can_be_moved(engine, portraits):
    with Protector("k", backend="cpu", allow_weak_key=True) as protector:
        crop = protector.protect(portraits[0], mode="pseudonym").faces[0].crop
    assert difference(engine.rekey(crop, "k", KEY), crop) > 10
    with pytest.raises(InputError, match="easy to guess"):
        engine.rekey(crop, "k", "j")
    with Engine(backend="cpu", secret=b"s", lazy=True, allow_weak_key=True) as lenient:
        assert lenient.gallery_id(Options(mode="pseudonym")).startswith("pseudonym-")


def test_a_visit_is_a_pseudonym_too(engine, portraits, gallery):
    options, visits = Options(mode="pseudonym", key=KEY, visits=True), []
    for portrait in portraits:
        engine.process([Job(portrait, options, stream := Stream(), timestamp_s=0)])
        visits += [visit.crop for visit in engine.finish(stream)]
    assert likeness(engine, visits, gallery).diagonal().min() > 0.8


@pytest.mark.usefixtures("few_steps")
def test_a_gallery_moves_to_a_new_key_and_shows_nobody_on_the_way(engine, portraits, gallery):
    moved = [engine.rekey(crop, KEY, OTHER_KEY) for crop in gallery[:4]]
    fresh = [pseudonym(engine, portrait, OTHER_KEY) for portrait in portraits[:4]]
    assert likeness(engine, moved, fresh).argmax(1).tolist() == [0, 1, 2, 3]
    assert abs(likeness(engine, moved, portraits[:4]).diagonal().mean()) < 0.2


def test_only_a_crop_of_the_old_key_is_moved(engine, portraits, gallery):
    for crop, old_key, words in [
        (gallery[0], OTHER_KEY, "not drawn under the old key"),
        (portraits[0], KEY, "not drawn under the old key"),
        (np.zeros_like(gallery[0]), KEY, "no clear face"),
        (gallery[0][:200], KEY, "no protected crop"),
    ]:
        with pytest.raises(InputError, match=words):
            engine.rekey(crop, old_key, "a third key that is long enough")
