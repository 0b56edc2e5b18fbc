"""A stream searches only what has changed, and still finds what stills of its frames find."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from sfumato.pipeline import Engine, Job, Options, Stream
from sfumato.pipeline.find import tiles
from sfumato.pipeline.find.changes import MOST_FRAMES, Area
from sfumato.pipeline.find.search import find_faces
from sfumato.pipeline.find.triage import SUSPECT_SCORE
from sfumato.pipeline.geometry import move_points
from sfumato.pipeline.intake import take_in
from sfumato.runtime.errors import ModelError
from tests.pipeline.scenes import intercept, scene

SIZE = 448, 256


@pytest.fixture(scope="module")
def finder():
    with Engine(backend="cpu", max_faces=0, smallest_face=20, lazy=True) as engine:
        yield engine


def found(engine, frame, stream=None, **options):
    """What the search alone gives: a track would cover for a face that it misses."""
    kit = engine._kit()
    (faces,) = find_faces(kit, [take_in(kit, Job(frame, Options(**options), stream))])
    return [face for face in faces if face.score >= SUSPECT_SCORE]


def score_at(faces, x, y):
    own = [f.score for f in faces if 0 < x - f.box[0] < f.box[2] and 0 < y - f.box[1] < f.box[3]]
    return max(own, default=0)


def wall(size=SIZE):
    blotches = np.random.default_rng(0).integers(110, 170, (size[1] // 24, size[0] // 24, 3))
    return cv2.resize(blotches.astype(np.uint8), size, interpolation=cv2.INTER_CUBIC)


def pasted(ground, portrait, x, y, side, share=1.0):
    """`x` may be a fraction, and beyond the edge."""
    small = cv2.resize(portrait, (side, side), interpolation=cv2.INTER_AREA)
    move = np.array([[1.0, 0, x], [0, 1, y]])
    whole = cv2.warpAffine(small, move, SIZE, ground.copy(), borderMode=cv2.BORDER_TRANSPARENT)
    return cv2.addWeighted(whole, share, ground, 1 - share, 0)


def fading_in(portrait, side):
    for n in range(24):
        yield pasted(wall(), portrait, 200, 60, side, 0.02 * n), (200 + side / 2, 60 + side / 2)


def creeping_in(portrait, side):
    for n in range(24):
        yield pasted(wall(), portrait, side * -0.7 + n * side / 140, 60, side), (2, 60 + side / 2)


def coming_out_from_behind_a_door(portrait, side):
    for n in range(24):
        frame = pasted(wall(), portrait, 200, 60, side)
        frame[:, 200 + side // 4 + n * side // 60 :] = 90
        yield frame, (200 + side * 0.4, 60 + side / 2)


def in_dark_noise(portrait, side):
    rng = np.random.default_rng(0)
    for n in range(16):
        frame = pasted(wall(), portrait, 200, 60, side, float(n > 7)) * 0.15
        frame += rng.normal(0, 4, frame.shape)
        yield frame.clip(0, 255).astype(np.uint8), (200 + side / 2, 60 + side / 2)


def panned_to(portrait, side):
    wide = wall((SIZE[0] + 160, SIZE[1]))
    wide[60 : 60 + side, SIZE[0] - side // 4 :][:, :side] = cv2.resize(portrait, (side, side))
    for n in range(24):
        move = np.array([[1, 0, -n * side / 140], [0, 1, 0]])
        yield cv2.warpAffine(wide, move, SIZE), (SIZE[0] - 2, 60 + side / 2)


@pytest.mark.parametrize("side", [pytest.param(80, marks=pytest.mark.slow), 120])
@pytest.mark.parametrize(
    "clip", [fading_in, creeping_in, coming_out_from_behind_a_door, in_dark_noise, panned_to]
)
def test_a_stream_finds_what_stills_of_its_frames_find(finder, portraits, clip, side):
    stream, stills, streamed = Stream(), [], []
    for frame, place in clip(portraits[1], side):
        stills.append(score_at(found(finder, frame), *place))
        streamed.append(score_at(found(finder, frame, stream), *place))
    assert stills[-1] and not stills[0]
    # On the very limit of being found, a face also comes and goes among the stills.
    wanted = [
        n for n, still in enumerate(stills) if still > 0.45 or (still and all(stills[n - 2 : n]))
    ]
    assert wanted and all(streamed[n] for n in wanted)


def count_pixels(monkeypatch, engine):
    pixels = []

    def count(graph, inputs, outputs):
        pixels.extend([inputs["image"][:, 0].size] if graph == "detector" else [])
        return outputs

    intercept(monkeypatch, engine, count)
    return pixels


@pytest.mark.parametrize("noise", [0, 6])
def test_a_still_scene_is_hardly_searched_and_keeps_its_faces(
    finder, portraits, monkeypatch, noise
):
    pixels, stream, rng = count_pixels(monkeypatch, finder), Stream(), np.random.default_rng(0)
    picture = pasted(wall(), portraits[0], 200, 60, 100)
    for _ in range(MOST_FRAMES):
        frame = (picture + rng.normal(0, noise, picture.shape)).clip(0, 255).astype(np.uint8)
        assert score_at(found(finder, frame, stream), 250, 110)
    assert sum(pixels) < 3 * max(pixels)


@pytest.mark.parametrize("rotation", [0, 90, 180])
def test_only_the_place_that_changed_is_searched(finder, portraits, monkeypatch, rotation):
    pixels, stream, size = count_pixels(monkeypatch, finder), Stream(), (2200, 480)
    seated = portraits[0], 60, 300, 100
    frames = [scene(seated, size=size), scene(seated, (portraits[1], 1100, 40, 70), size=size)]
    first, second = (np.ascontiguousarray(np.rot90(frame, rotation // 90)) for frame in frames)
    found(finder, first, stream, rotation=rotation)
    whole = sum(pixels)
    streamed = found(finder, second, stream, rotation=rotation)
    assert sum(pixels) < 1.25 * whole
    still = found(finder, second, rotation=rotation)
    assert len(still) == 2
    np.testing.assert_allclose(
        *(sorted(f.box.tolist() for f in s) for s in (streamed, still)), atol=2
    )
    assert len(found(finder, first, stream, rotation=rotation)) == 1


@pytest.mark.parametrize("windowing", [tiles._FREE, tiles._COMPILED])
def test_windows_hold_every_changed_cell_at_every_scale(windowing):
    rng = np.random.default_rng(0)
    for _ in range(60):
        size, degrees = tuple(rng.integers(40, 2400, 2).tolist()), int(90 * rng.integers(4))
        cells = np.zeros(-(-np.array(size[::-1]) // 16), np.uint8)
        places = np.vstack([rng.integers(0, size, (3, 2)), np.subtract(size, 1), (0, size[1] // 2)])
        cells[places[:, 1] // 16, places[:, 0] // 16] = 1
        for tile in tiles._tiles(size, degrees, 20):
            windows = tiles._windows(tile, Area(cells, 16), windowing)
            for place in places:
                assert holds(tile, place) == any(holds(window, place) for window in windows)


def holds(tile, place):
    x, y = move_points(place, tile.transform)
    return -1 < x < tile.size[0] and -1 < y < tile.size[1]


def test_every_place_is_searched_again_within_a_few_frames(finder, portraits, monkeypatch):
    places = [(40, 20), (410, 130), (740, 20), (1180, 130)]
    frame, stream = scene(*((portraits[0], *xy, 100) for xy in places), size=(1320, 256)), Stream()
    with monkeypatch.context() as patch:
        intercept(patch, finder, lambda _, __, maps: {k: v * 0 - 9 for k, v in maps.items()})
        assert not found(finder, frame, stream)
    assert [len(found(finder, frame, stream)) for _ in range(MOST_FRAMES)][-1] == len(places)


def test_a_frame_of_another_size_is_searched_whole(finder, portraits):
    stream = Stream()
    assert not found(finder, scene(), stream)
    assert len(found(finder, scene((portraits[0], 20, 20, 100), size=SIZE), stream)) == 1


def walk(portraits):
    ground = pasted(wall(), portraits[0], 330, 100, 90)
    return [pasted(ground, portraits[1], 20 + 0.4 * n * n, 60, 80) for n in range(11)]


def reports(results):
    return [[(face.box, round(face.score, 3)) for face in result.faces] for result in results]


def test_batches_and_scouting_make_no_difference(finder, portraits):
    def jobs():
        one, other = Stream(), Stream()
        pairs = zip(walk(portraits), walk(portraits)[::-1], strict=True)
        return [job for a, b in pairs for job in (Job(a, stream=one), Job(b, stream=other))]

    alone = reports(result for job in jobs() for result in finder.process([job]))
    assert all(len(faces) >= 2 for faces in alone)
    assert reports(finder.process(jobs())) == alone
    mixed = jobs()
    results = [*finder.process(mixed[:3]), *finder.process_all(mixed[3:17])]
    assert reports([*results, *finder.process(mixed[17:])]) == alone


def test_a_batch_that_fails_leaves_no_place_taken_for_searched(finder, portraits, monkeypatch):
    job = Job(scene(), stream=Stream())
    finder.process([job])
    job = replace(job, image=scene((portraits[0], 20, 20, 100)))
    with monkeypatch.context() as patch, pytest.raises(ModelError):
        intercept(patch, finder, lambda _, __, maps: {k: v * np.nan for k, v in maps.items()})
        finder.process([job])
    assert len(finder.process([job])[0].faces) == 1
