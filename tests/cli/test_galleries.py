"""Reruns into a folder of crops, and the keys and ids of galleries."""

from dataclasses import replace
from pathlib import Path

import pytest

from sfumato.clients.results import read_info
from sfumato.server import local_server
from tests.cli.command import report_lines, sfumato, visible_files
from tests.cli.toy_files import clip, photo
from tests.server.toys import ToyEngine

KEY, OTHER = "--key=a key that is long enough", "--key=another that is as long"
PSEUDONYM = "--mode=pseudonym"
SECRET = b"the secret of a server, which is long"


def protect(*arguments):
    return sfumato("protect", *arguments, "--out=out", "--report=report.jsonl")


def stored():
    return {name: Path(name).read_bytes() for name in visible_files(".")}


@pytest.mark.parametrize("source", ["a.png", "new.png"], ids=["a rerun", "a new input"])
@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ([PSEUDONYM, KEY], [KEY], "made with --mode pseudonym"),
        ([PSEUDONYM, KEY], [KEY, "--no-resume"], "made with --mode pseudonym"),
        ([PSEUDONYM, KEY], [PSEUDONYM, OTHER], "under another key"),
        ([KEY], [PSEUDONYM, KEY], "made with --mode identity"),
    ],
)
def test_another_mode_or_key_is_refused_unless_replacing(toy, where, source, first, second, cause):
    photo("new.png", 2)
    assert protect(photo("a.png", 1), *first, *where).code == 0
    before = stored()
    ended = protect(source, *second, *where)
    assert ended.code == 1
    assert all(words in ended.text for words in ("out/a-0.png", cause, "--replace"))
    assert stored() == before and toy.tags == [1]
    assert protect("a.png", source, *second, *where, "--replace").code == 0
    assert toy.tags[:2] == [1, 1]
    assert protect(source, *second, *where).code == 0


def test_a_forgotten_gender_mode_does_not_bring_gender_back(toy):
    protect(photo("a.png", 1), "--mode=both")
    assert "made with --mode both" in protect("a.png").text
    assert protect(photo("b.png", 2)).code == 0, "these match the others, and replace none"


def test_crops_that_are_gone_or_frames_hold_nothing_up(toy):
    for output in ("crops", "frame"):
        protect(photo("a.png", 1), PSEUDONYM, KEY, f"--output={output}")
    assert protect("a.png", "--output=frame").code == 0
    Path("out/a-0.png").unlink()
    assert protect("a.png").code == 0
    assert toy.tags == [1] * 4


def test_a_server_with_no_fingerprint_is_never_resumed(toy, served, monkeypatch):
    def as_from_a_release(message):
        return replace(read_info(message), fingerprint="", gallery_id="")

    monkeypatch.setattr("sfumato.clients.sync.read_info", as_from_a_release)
    for _ in range(2):
        assert protect(photo("a.png", 1), served).code == 0
    assert "cannot check" in protect("a.png", served, "--gallery-id=identity").text
    assert toy.tags == [1, 1]


def test_a_keyless_pseudonym_is_questioned_even_where_the_server_allows_it(toy):
    with local_server(ToyEngine(), secret=SECRET, allow_weak_key=True) as server:
        flags = clip("a.mkv"), PSEUDONYM, f"--server={server.address}"
        for command in (protect, lambda *given: sfumato("stream", *given)):
            assert "SFUMATO_KEY is not set" in command(*flags).text
            ended = command(*flags, "--allow-weak-key")
            assert ended.code == 0 and "warning" not in ended.text


def test_a_rerun_follows_the_servers_settings_secret_and_tenant(toy, monkeypatch):
    def through(secret, token, source, **settings):
        monkeypatch.setenv("SFUMATO_TOKEN", token)
        engine = ToyEngine(secret=secret, **settings)
        with local_server(engine, tokens=["acme: one", "zenith: two"]) as server:
            ended = protect(source, PSEUDONYM, KEY, f"--server={server.address}")
        return bool(engine.tags), ended.text

    first, other = photo("a.png", 1), photo("b.png", 2)
    assert through(SECRET, "one", first)[0]
    assert not through(SECRET, "one", first)[0]
    assert through(SECRET, "one", first, smallest_face=40)[0]
    made, text = through(SECRET, "two", other)
    assert not made and "this secret and tenant give" in text
    for secret in (SECRET, SECRET[::-1]):
        old = report_lines()[0]["gallery_id"]
        made, text = through(secret, "two", first, smallest_face=40)
        assert made and old in text and report_lines()[0]["gallery_id"] != old
