from pathlib import Path

import pytest

from sfumato.media.codec import decode_image, encode_image
from sfumato.pipeline import Engine
from sfumato.server.access.tokens import tenant_salt
from tests.cli.command import sfumato, visible_files
from tests.pipeline.scenes import difference, protect

SECRET = b"the secret of a server, which is long"
LONG = b"a key that is long enough"
MOVE = "rekey", "old", "--out=new", "--key=one", "--new-key=two", "--backend=cpu"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("SFUMATO_SECRET", "SFUMATO_KEY"):
        monkeypatch.delenv(name, raising=False)
    Path("old/ana").mkdir(parents=True)
    Path("secret").write_bytes(SECRET + b"\n")


def test_a_tenants_gallery_moves_and_what_cannot_is_named(portraits):
    with Engine(backend="cpu", secret=SECRET, lazy=True) as engine:
        keys = [tenant_salt(SECRET, "acme") + key for key in (b"one", b"two")]
        old, new = (
            protect(engine, portraits[0], mode="pseudonym", key=k).faces[0].crop for k in keys
        )
    Path("old/ana/1.jpg").write_bytes(encode_image(old, "jpeg", 60))
    Path("old/ana/real.png").write_bytes(encode_image(portraits[0], "png"))
    assert "0 of 2" in sfumato(*MOVE, "--secret-file=secret").text
    ended = sfumato(*MOVE, "--secret-file=secret", "--tenant=acme")
    assert ended.code == 1 and "real.png: it was not drawn under the old key" in ended.text
    assert visible_files("new") == ["ana/1.jpg"] and len(visible_files("old")) == 2
    assert (
        difference(decode_image(Path("new/ana/1.jpg").read_bytes()), new) < difference(old, new) / 4
    )


@pytest.mark.parametrize(
    ("secret", "old_key", "new_key", "flags"),
    [
        (b"", b"short", LONG, ["--no-secret", "--key=short"]),
        (SECRET, b"", LONG, ["--secret-file=secret", "--allow-weak-key"]),
        (
            SECRET,
            tenant_salt(b"", "acme") + LONG,
            tenant_salt(SECRET, "acme") + LONG,
            ["--secret-file=secret", f"--key={LONG.decode()}", "--tenant=acme", "--from-unsalted"],
        ),
    ],
    ids=["a short key", "no key", "an unsalted tenant"],
)
@pytest.mark.slow
def test_a_weak_gallery_moves(portraits, secret, old_key, new_key, flags):
    with Engine(backend="cpu", secret=secret, allow_weak_key=True, lazy=True) as engine:
        old, new = (
            protect(engine, portraits[0], mode="pseudonym", key=key) for key in (old_key, new_key)
        )
    old_crop, new_crop = old.faces[0].crop, new.faces[0].crop
    Path("old/1.png").write_bytes(encode_image(old_crop, "png"))
    ended = sfumato(*MOVE[:3], f"--new-key={LONG.decode()}", "--backend=cpu", *flags)
    assert ended.code == 0 and new.gallery_id in ended.text
    moved = decode_image(Path("new/1.png").read_bytes())
    assert difference(moved, new_crop) < difference(old_crop, new_crop) / 4


def test_a_forgotten_old_key_is_not_taken_for_none():
    assert "SFUMATO_KEY" in sfumato(*MOVE[:3], "--new-key=two", "--secret-file=secret").text


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "--secret-file"),
        (["--no-secret", "--tenant=acme"], "cannot be used"),
        (["--no-secret", "--new-key=one"], "the same"),
        (["--no-secret", "--new-key=short"], "--allow-weak-key"),
        (["--secret-file=secret", "--tenant=acme", "--new-key="], "--allow-weak-key"),
        (["--secret-file=secret", "--from-unsalted"], "needs --tenant"),
        (["--no-secret", "--out=old/ana"], "outside"),
    ],
)
def test_a_move_that_makes_no_sense_is_refused(flags, words):
    ended = sfumato(*MOVE, *flags)
    assert ended.code and words in ended.text and not Path("new").exists()
