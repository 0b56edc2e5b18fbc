"""Which look a face gets, and what may sway that."""

import numpy as np
import pytest

from sfumato.kernels.compose import quantise
from sfumato.models.catalogue import load_network
from sfumato.pipeline import Job, Options, Reason, Stream
from sfumato.pipeline.geometry import FFHQ_XY
from sfumato.pipeline.protect.faces import Likeness
from sfumato.pipeline.protect.looks import pick
from sfumato.pipeline.track.looks import look_noise
from tests.pipeline.scenes import KEY, count_runs, embedding, intercept, protect, scene

PALE_GIRL, DARK_OLD_MAN = [0, 20, 0.7, 0.6], [1, 60, 0.2, 0.1]


class Watch:
    """Makes every real face read as `own`, and keeps the style of each look that is drawn."""

    def __init__(self, monkeypatch, engine):
        self.own, self.styles, self.offers = PALE_GIRL, [], []
        intercept(monkeypatch, engine, self.change)

    def change(self, graph, inputs, outputs):
        if graph == "mapper":
            self.styles += list(inputs["styles"][:, -1].copy())
        if graph == "looks":
            self.offers += zip(outputs["shifted"], outputs["traits"], strict=True)
        if graph == "traits":
            return {"traits": np.float32([self.own] * len(inputs["face"]))}
        return outputs

    def chosen(self):
        """The traits of the last look."""
        styles, traits = self.offers[-1]
        return traits[(styles == self.styles[-1]).all(1)][0]


@pytest.fixture
def watch(monkeypatch, engine):
    return Watch(monkeypatch, engine)


def pose(engine, portrait, **options):
    engine.virtual_faces(Job(portrait, Options(key=KEY, **options), aligned=True))


def offers(count):
    rng = np.random.default_rng(0)
    traits = rng.uniform((0, 20, 0.25, 0.1), (1, 60, 0.65, 0.5), (count, 64, 4))
    return zip(traits, rng.normal(size=(count, 64)), strict=True)


@pytest.mark.parametrize("likeness", Likeness)
def test_a_flawed_look_is_taken_only_if_all_are_flawed(likeness):
    own = None if likeness is Likeness.ANY else np.array(PALE_GIRL)
    for traits, flaws in offers(20):
        assert flaws[pick(likeness, own, traits, flaws)] <= 0
        assert pick(likeness, own, traits, flaws + 9) == flaws.argmin()


def test_an_unlike_look_is_drawn_and_is_not_just_the_opposite():
    own = np.array([0.0, 25, 0.6, 0.3])
    male, _, skin, _ = np.array([t[pick(Likeness.UNLIKE, own, t, f)] for t, f in offers(300)]).T
    assert male.mean() > 0.7 and skin.mean() < 0.43
    assert 0.2 < np.mean(skin > 0.5) < 0.28  # A blind draw would give 0.375.


@pytest.mark.parametrize(
    ("wish", "opposite"), [({}, True), ({"mode": "pseudonym", "output": "frame"}, False)]
)
def test_a_look_is_unlike_its_owner_and_a_pseudonyms_suits_the_body(
    engine, portraits, watch, wish, opposite
):
    chosen = []
    for watch.own in (PALE_GIRL, DARK_OLD_MAN):
        pose(engine, portraits[0], **wish)
        chosen.append(watch.chosen())
    (male, age, *_), (other_male, other_age, *_) = chosen[:: -1 if opposite else 1]
    assert male < 0.5 < other_male and (opposite or age < other_age)


@pytest.mark.parametrize(
    "wish",
    [
        {"subject_id": "s"},
        {"subject_id": "s", "mode": "pseudonym", "output": "frame"},
        {"mode": "both"},
        {"mode": "pseudonym"},
    ],
)
def test_a_blind_look_reads_no_trait(engine, portraits, monkeypatch, wish):
    runs = count_runs(monkeypatch, engine)
    pose(engine, portraits[0], **wish)
    assert runs["mapper"] == 1 and not runs["traits"]


@pytest.mark.parametrize(
    ("wish", "shaped"),
    [
        ({}, 1),
        ({"subject_id": "s"}, 0),
        ({"mode": "both"}, 0),
        ({"mode": "pseudonym"}, 0),
        ({"mode": "pseudonym", "output": "frame"}, 0),
    ],
)
def test_only_an_unlike_look_takes_on_its_owners_features(
    engine, portraits, monkeypatch, wish, shaped
):
    runs = count_runs(monkeypatch, engine)
    assert protect(engine, portraits[0], aligned=True, key=KEY, **wish).faces[0].reason is None
    assert runs["shaper"] == shaped


def test_shaping_brings_a_virtual_face_nearer_and_keeps_its_traits(engine, portraits, monkeypatch):
    seen = {}

    def keep(graph, inputs, outputs):
        seen[graph] = inputs | outputs
        return outputs

    intercept(monkeypatch, engine, keep)
    traits, gains = load_network(*engine.bundle.weight_paths("traits")), []
    for portrait in portraits[:4]:
        protect(engine, portrait, aligned=True, key=KEY)
        before, after = (seen["shaper"][name][0] for name in ("styles", "shaped"))
        shaped = quantise(seen["generator"]["virtual"][0])
        (plain,) = engine.virtual_faces(Job(portrait, Options(key=KEY), aligned=True))
        own = embedding(engine, portrait)
        gains.append(own @ (embedding(engine, shaped) - embedding(engine, plain)))
        assert (before == after).all(1).tolist() == [True, True, False, False, False, True]
        moved = (after - before) @ traits.from_style.weight.numpy().T
        assert (abs(moved) < [0.02, 0.1, 0.002, 0.002]).all()
    assert min(gains) > 0 and np.mean(gains) > 0.04


def test_a_keys_uniform_face_is_the_first_adult_of_its_seed(engine, portraits, monkeypatch):
    runs = count_runs(monkeypatch, engine)
    engine.virtual_faces(Job(portraits[0], Options(mode="pseudonym", key=3 * KEY), aligned=True))
    assert runs["adult"] == 1 and not runs["looks"]


def test_only_the_chosen_look_is_drawn_and_a_rerun_repeats(engine, portraits, monkeypatch):
    runs = count_runs(monkeypatch, engine)
    first, again = (protect(engine, portraits[1], aligned=True).faces[0].crop for _ in range(2))
    assert runs["generator"] == runs["traits"] == 2 and np.array_equal(first, again)


def test_a_track_keeps_its_look_through_a_turn_and_an_absence(engine, portraits, watch):
    stream, shown = Stream(), scene((portraits[0], 0, 0, 256), size=(960, 540))
    turned = FFHQ_XY + np.array([[0, 0], [0, 0], [26, 0], [0, 0], [0, 0]])

    def show(time_s, *faces):
        image, landmarks_xy = (
            shown if faces else scene(size=(960, 540)),
            np.reshape(faces, (-1, 5, 2)),
        )
        (result,) = engine.process([Job(image, Options(), stream, landmarks_xy, False, time_s)])
        return result.faces

    (first,) = show(0, FFHQ_XY)
    watch.own = DARK_OLD_MAN
    show(0.1, turned)
    for step in range(1, 8):
        gone = show(0.1 + 0.15 * step)
    (back,) = show(1.3, FFHQ_XY)
    assert not gone and back.track == first.track
    assert len(watch.styles) == 3 and (watch.styles == watch.styles[0]).all()


@pytest.mark.parametrize("graph", ["looks", "traits"])
def test_traits_that_are_not_finite_mask_the_face(engine, portraits, monkeypatch, graph):
    def spoil(name, inputs, outputs):
        return outputs | {"traits": outputs["traits"] * np.nan} if name == graph else outputs

    intercept(monkeypatch, engine, spoil)
    (face,) = protect(engine, portraits[0], aligned=True).faces
    assert (face.reason, face.crop) == (Reason.MODEL_FAULT, None)


def test_sound_looks_are_spread_over_skin_tones_and_genders(engine):
    noise = look_noise(b"", 4 * 64 * 512).reshape(4, 64, 512)
    shares = np.random.default_rng(0).random((4, 64, 3), np.float32)
    offered = engine.backend.run("looks", {"look": noise, "shares": shares})
    male, _, skin, _ = offered["traits"][offered["flaws"] <= 0].T
    assert 0.25 < len(skin) / 256 < 0.6 and 0.3 < np.mean(male > 0.5) < 0.7
    assert np.histogram(skin, [0, 0.45, 0.53, 1])[0].min() > 0.2 * len(skin)


def test_a_look_that_is_relit_is_still_unlike_but_near_in_skin_tone():
    own = np.array([0.0, 25, 0.6, 0.3])
    chosen = [t[pick(Likeness.UNLIKE, own, t, f, relit=True)] for t, f in offers(100)]
    male, _, skin, _ = np.transpose(chosen)
    assert male.mean() > 0.7 and skin.mean() > 0.5
