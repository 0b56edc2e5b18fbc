import shutil
import subprocess

import pytest

from sfumato.clients import AccessError, Client, Options, Tls, UnavailableError
from sfumato.pipeline.errors import InputError
from sfumato.server import local_server
from tests.server.rig import health, refusal, rig
from tests.server.toys import ToyEngine, frame, picture, tag_of


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """Three self-signed pairs: the server's, a camera's and a stranger's."""
    if not shutil.which("openssl"):
        pytest.skip("openssl makes the test's certificates")
    folder = tmp_path_factory.mktemp("pems")
    for name in ("server", "camera", "stranger"):
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
            f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1 "
            f"-keyout {name}.key -out {name}.pem"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def protect(server, options=None, **connection):
    with Client(server.address, **connection) as client:
        return tag_of(client.protect(picture(4), options))


def test_every_call_but_health_needs_a_token():
    with rig(tokens=("one", "two")) as toy:
        assert protect(toy, token="one") == protect(toy, token="two\n") == 4
        for token, words in ((None, "needs a bearer token"), ("on", "wrong")):
            with Client(toy.address, token=token) as client:
                with pytest.raises(AccessError, match=words):
                    client.info()
                with pytest.raises(AccessError, match=words):
                    list(client.stream([picture(1)]))
        assert refusal(toy.protect)[:2] == ("UNAUTHENTICATED", "UNAUTHENTICATED")
        assert refusal(toy.stream, [frame(1)])[:2] == ("UNAUTHENTICATED", "UNAUTHENTICATED")
        assert health(toy.channel) == "SERVING"
        assert toy.engine.tags == [4, 4]


@pytest.mark.parametrize("options", [Options(member=0), Options(all_members=True)])
def test_choosing_members_needs_a_member_token(options):
    with rig(tokens=("plain",), member_tokens=("lab",)) as toy:
        with pytest.raises(AccessError, match="member token"):
            protect(toy, options, token="plain")
        assert protect(toy, options, token="lab") == 4
        for token in ("plain", "lab"):
            with Client(toy.address, token=token) as client:
                assert client.info().may_choose_members == (token == "lab")
    with rig() as toy, pytest.raises(AccessError):
        protect(toy, options)


def test_strength_below_the_minimum_is_refused(toy):
    assert refusal(toy.protect, strength=0.99)[:2] == ("PERMISSION_DENIED", "NOT_ALLOWED")
    assert refusal(toy.protect, strength=0)[0] == "PERMISSION_DENIED"
    with rig(min_strength=0.7) as lenient:
        assert protect(lenient, Options(strength=0.7)) == 4
        with pytest.raises(AccessError, match="--min-strength"):
            protect(lenient, Options(strength=0.69))


def test_tls(pems):
    with local_server(
        ToyEngine(), tls_cert=pems / "server.pem", tls_key=pems / "server.key"
    ) as server:
        assert protect(server, tls=Tls(ca=pems / "server.pem")) == 4
        for tls in (None, Tls(ca=pems / "stranger.pem")):
            with pytest.raises(UnavailableError):
                protect(server, tls=tls)


def test_mutual_tls(pems):
    def holding(name):
        return Tls(ca=pems / "server.pem", cert=pems / f"{name}.pem", key=pems / f"{name}.key")

    files = {"tls_cert": "server.pem", "tls_key": "server.key", "tls_client_ca": "camera.pem"}
    with local_server(ToyEngine(), **{name: pems / file for name, file in files.items()}) as server:
        assert protect(server, tls=holding("camera")) == 4
        for tls in (Tls(ca=pems / "server.pem"), holding("stranger")):
            with pytest.raises(UnavailableError):
                protect(server, tls=tls)


def test_a_key_that_does_not_match_is_named(pems):
    files = {"tls_cert": pems / "server.pem", "tls_key": pems / "camera.key"}
    with pytest.raises(InputError, match=r"camera\.key"), local_server(ToyEngine(), **files):
        pass
