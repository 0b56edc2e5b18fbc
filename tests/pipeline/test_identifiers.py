import pytest

from sfumato.pipeline import Engine, InputError, Job, Options, Stream
from tests.pipeline.scenes import KEY, protect


def opened(**settings):
    with Engine(backend="cpu", lazy=True, **settings) as engine:
        return engine


def test_a_gallery_id_is_equal_exactly_where_crops_match(engine):
    other = opened(secret=b"a secret")
    plain = [Options(), Options(key=KEY), Options(mode="gender"), Options(mode="both")]
    assert {one.gallery_id(o) for o in plain for one in (engine, other)} == {"identity"}
    keyed = [Options(mode="pseudonym", key=key) for key in (KEY, KEY + "!")]
    ids = [one.gallery_id(options) for one in (engine, other) for options in keyed]
    assert len({*ids, "identity"}) == 5
    same = Options(mode="pseudonym", key=KEY.encode(), output="frame", effort="high")
    assert opened(max_faces=3).gallery_id(same) == ids[0] == "pseudonym-ff6b23c4e3839169"


def test_results_and_visits_name_their_gallery_and_another_is_refused(engine, portraits):
    wanted = engine.gallery_id(Options(mode="pseudonym", key=KEY))
    options, stream = Options(mode="pseudonym", key=KEY, visits=True, gallery_id=wanted), Stream()
    (result,) = engine.process([Job(portraits[0], options, stream)])
    assert result.gallery_id == engine.finish(stream)[0].gallery_id == wanted
    for wrong in ({}, {"mode": "pseudonym", "key": KEY + "!"}):
        error = protect(engine, portraits[0], gallery_id=wanted, **wrong)
        assert isinstance(error, InputError) and wanted in str(error) and KEY not in str(error)


@pytest.mark.parametrize(
    "setting", [{"secret": b"a secret"}, {"max_faces": 3}, {"smallest_face": 40}, {"int8": False}]
)
def test_the_fingerprint_follows_all_that_shapes_an_output(engine, setting):
    assert opened(**setting).fingerprint == opened(**setting).info.fingerprint != engine.fingerprint


def test_the_fingerprint_ignores_what_shapes_none(engine):
    assert opened(threads=1, allow_weak_key=True).fingerprint == engine.fingerprint
