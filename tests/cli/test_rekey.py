from pathlib import Path

import pytest

from sfumato.media.codec import decode_image, encode_image
from sfumato.pipeline import Engine
from sfumato.server.access.tokens import tenant_salt
from tests.cli.command import sfumato, visible_files
from tests.pipeline.scenes import difference, protect

SECRET = b"the secret of a server, which is long"
MOVE = "rekey", "old", "--out=new", "--key=one", "--new-key=two"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SFUMATO_SECRET", raising=False)
    Path("old/ana").mkdir(parents=True)
    Path("secret").write_bytes(SECRET + b"\n")


def test_a_tenants_gallery_moves_and_what_cannot_is_named(portraits):
    with Engine(backend="cpu", secret=SECRET) as engine:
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
    ("flags", "words"),
    [
        ([], "--secret-file"),
        (["--no-secret", "--tenant=acme"], "cannot be used"),
        (["--no-secret", "--new-key=one"], "the same"),
        (["--no-secret", "--out=old/ana"], "outside"),
    ],
)
def test_a_move_that_makes_no_sense_is_refused(flags, words):
    ended = sfumato(*MOVE, *flags)
    assert ended.code and words in ended.text and not Path("new").exists()
