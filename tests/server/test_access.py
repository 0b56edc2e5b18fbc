import hmac
import shutil
import signal
import socket
import ssl
import subprocess

import grpc
import pytest

from sfumato.clients import AccessError, Client, Options, Tls, UnavailableError
from sfumato.pipeline.errors import InputError
from sfumato.server import Settings, local_server
from sfumato.v1.sfumato_pb2_grpc import SfumatoServiceStub
from tests.server.process import serving
from tests.server.rig import Call, health, refusal, rig
from tests.server.toys import ToyEngine, eventually, frame, picture, tag_of
from tests.server.web import ANY_PORT, post


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """Three self-signed pairs: the server's, a camera's and a stranger's."""
    if not shutil.which("openssl"):
        pytest.skip("openssl makes the test's certificates")
    folder = tmp_path_factory.mktemp("pems")
    for name in ("server", "camera", "stranger"):
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
            f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1,DNS:faces.example "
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


def test_http_has_the_same_certificates_and_a_reload_replaces_them(pems):
    def files(own, trusted):
        names = {"tls_cert": f"{own}.pem", "tls_key": f"{own}.key", "tls_client_ca": trusted}
        return {setting: pems / name for setting, name in names.items()}

    def holding(name, trusted):
        context = ssl.create_default_context(cafile=pems / f"{trusted}.pem")
        if name:
            context.load_cert_chain(pems / f"{name}.pem", pems / f"{name}.key")
        return context

    def status_as(host):
        plain = socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])))
        with holding("camera", "server").wrap_socket(plain, server_hostname="faces.example") as tls:
            tls.sendall(f"GET /healthz HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
            return int(tls.recv(100).split()[1])

    with local_server(ToyEngine(), **files("server", "camera.pem"), **ANY_PORT) as server:
        address = server.http_address
        assert post(address, tls=holding("camera", "server")).status == 200
        assert (status_as("faces.example"), status_as("other.example")) == (200, 403)
        for tls in (None, holding(None, "server"), holding("stranger", "server")):
            with pytest.raises(OSError):
                post(address, tls=tls)
        server.reload(Settings(**files("camera", "stranger.pem")))
        assert post(address, tls=holding("stranger", "camera")).status == 200
        with pytest.raises(OSError):
            post(address, tls=holding("camera", "camera"))


def test_a_key_that_does_not_match_is_named(pems):
    files = {"tls_cert": pems / "server.pem", "tls_key": pems / "camera.key"}
    with pytest.raises(InputError, match=r"camera\.key"), local_server(ToyEngine(), **files):
        pass


def test_each_tenant_has_looks_of_its_own_and_a_plain_token_keeps_the_released_ones():
    def keys(secret, *tokens):
        lines = ("old", "a:b", "acme: one", "acme :\ttwo", "zenith: three")
        with rig(tokens=lines, member_tokens=("acme: lab",), secret=secret) as toy:
            for token in tokens:
                protect(toy, Options(key="k"), token=token)
                yield toy.engine.last_job.options.key
            eventually(lambda: toy.metric("pictures_total", outcome="ok", tenant="acme"))

    old, colon, one, two, lab, other = keys(b"s", "old", "a:b", "one", "two", "lab", "three")
    assert old == colon == b"k"
    assert one == two == lab not in (other, old, *keys(b"t", "one"))
    # Enrolled crops depend on this value, so no later version may change it.
    assert one == hmac.digest(b"s", b"tenant acme", "sha256") + b"k"


def test_sighup_replaces_tokens_and_certificates_or_else_nothing(pems, tmp_path):
    def install(name, tokens):
        for suffix in ("pem", "key"):
            shutil.copy(pems / f"{name}.{suffix}", tmp_path / f"tls.{suffix}")
        (tmp_path / "tokens").write_text(tokens)

    def served(token, ca):
        with Client(address, token=token, tls=Tls(ca=pems / f"{ca}.pem")) as client:
            return tag_of(client.protect(picture(4))) == 4

    install("server", "acme: gone\nacme: kept\n")
    files = {"tls-cert": "tls.pem", "tls-key": "tls.key", "token-file": "tokens"}
    trust = grpc.ssl_channel_credentials((pems / "server.pem").read_bytes())
    with (
        serving(tmp_path, *(f"--{k}={tmp_path / v}" for k, v in files.items())) as server,
        grpc.secure_channel(address := server.ready()["listen"], trust) as channel,
    ):
        gone, kept = (
            Call(SfumatoServiceStub(channel), metadata=[("authorization", f"Bearer {token}")])
            for token in ("gone", "kept")
        )
        for call in (gone, kept):
            next(call.send(frame(1)).responses)

        install("camera", "# nobody\n")
        server.popen.send_signal(signal.SIGHUP)
        assert "holds no tokens" in eventually(lambda: server.events("reload_failed"))[0]["message"]
        assert served("gone", "server")

        install("camera", "acme: kept\nzenith: new\n")
        server.popen.send_signal(signal.SIGHUP)
        eventually(lambda: server.events("reloaded"))
        assert served("new", "camera") and served("kept", "camera")
        with pytest.raises(AccessError):
            served("gone", "camera")
        assert refusal(gone.send(frame(2)).finish)[0] == "UNAUTHENTICATED"
        assert len(kept.send(frame(2)).finish()) == 1
        assert "acme" in [event.get("tenant") for event in server.events("call")]


def test_a_reload_cannot_turn_tokens_off():
    with rig(tokens=("one",)) as toy:
        with pytest.raises(InputError, match="needs a restart"):
            toy.server.reload(Settings())
        assert refusal(toy.protect)[0] == "UNAUTHENTICATED"
