"""The Python names that the docs of release e530e94 show. Any other may change freely."""

import dataclasses
import inspect
from importlib.util import find_spec
from pkgutil import resolve_name

import pytest

OPTIONS = "mode output background mask strength subject_id rotation effort member all_members key"
FACE = "box status reason track score quality crop member_crops"
VISIT = "track first_seen_s last_seen_s frames quality final crop"
CONNECTION = "_ token tls timeout_s retry"
# Each call's arguments: `_` goes by position, and the others by name.
CALLS = {
    "pipeline:Protector": "key",
    "pipeline:Protector.protect": f"_ _ stream timestamp_s landmarks_xy aligned visits {OPTIONS}",
    "pipeline:Stream": "_",
    "pipeline:Engine": "backend secret threads max_faces smallest_face lazy int8",
    "pipeline:Engine.process": "_ _",
    "pipeline:Engine.process_all": "_ _",
    "pipeline:Engine.finish": "_ _",
    "pipeline:Engine.rekey": "_ _ _ _",
    "pipeline:Job": "_ _ progressive",
    "pipeline:Options": f"visits {OPTIONS}",
    "clients:Client": CONNECTION,
    "clients:AsyncClient": CONNECTION,
    "clients:Client.info": "_",
    "clients:AsyncClient.info": "_",
    "clients:Client.protect": "_ _ _ landmarks_xy aligned",
    "clients:AsyncClient.protect": "_ _ _ landmarks_xy aligned",
    "clients:Client.stream": "_ _ _ _ on_visit",
    "clients:AsyncClient.stream": "_ _ _ _ on_visit",
    "clients:Options": f"encoding jpeg_quality {OPTIONS}",
    "clients:StreamOptions": "live stream_id window deadline_s",
    "clients:Frame": "_ timestamp_s",
    "clients:Tls": "ca cert key",
    "clients:Retry": "give_up_s at_start on_retry",
    "clients.camera:capture": "_",
    "server:local_server": "backend secret tokens member_tokens",
    "server:Server": "_",
    "evaluation.leak:leak": "_ _",
    "runtime.sessions:open_session": "_",
}
MEMBERS = {
    "pipeline:Engine": "__enter__",
    "pipeline:Result": "faces frame visits",
    "pipeline:Face": FACE,
    "pipeline:Visit": VISIT,
    "clients:Client": "__enter__",
    "clients:AsyncClient": "__aenter__",
    "clients:Result": "faces frame pseudonym_space",
    "clients:Face": FACE,
    "clients:Visit": VISIT,
    "clients:Image": "data to_array",
    "clients:Answer": "status result connection",
    "server": "Settings",
    "server:Server": "__aenter__",
    "runtime.alignment": "ARCFACE_XY",
}
ERRORS = {
    "pipeline:UnsupportedError": "pipeline:InputError",
    "clients:RequestError": "clients:ServiceError",
    "clients:AccessError": "clients:ServiceError",
    "clients:UnavailableError": "clients:ServiceError",
}
PROGRAMS = (
    "benchmarks.edge.__main__",
    "benchmarks.recall.__main__",
    "benchmarks.soak.__main__",
    "benchmarks.quality.expression",
    "benchmarks.quality.pseudonyms",
    "evaluation.make_judge",
)


def named(name):
    return resolve_name(f"sfumato.{name}")


@pytest.mark.parametrize("name", CALLS)
def test_a_documented_call_takes_its_arguments(name):
    words = CALLS[name].split()
    by_name = dict.fromkeys(word for word in words if word != "_")
    assert inspect.signature(named(name)).bind(*range(words.count("_")), **by_name).arguments


@pytest.mark.parametrize("name", MEMBERS)
def test_a_documented_member_is_there(name):
    owner = named(name)
    fields = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ()
    assert set(MEMBERS[name].split()) <= {*dir(owner), *(field.name for field in fields)}


def test_documented_errors_are_caught_by_their_bases():
    assert all(issubclass(named(error), named(base)) for error, base in ERRORS.items())


def test_documented_programs_are_there():
    assert [name for name in PROGRAMS if not find_spec(f"sfumato.{name}")] == []
