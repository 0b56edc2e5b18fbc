"""Where faces may travel. Every test connects only to a server or a proxy that it started."""

import socket
from unittest import mock

import pytest

from sfumato.clients import Client, RequestError, Tls, UnavailableError
from sfumato.server import local_server
from tests.clients.proxy import Proxy
from tests.clients.test_client import Blocking
from tests.server.toys import ToyEngine, picture, tag_of

both_clients = pytest.mark.parametrize("connect", [Client, Blocking], ids=["blocking", "asyncio"])


@pytest.fixture(scope="module")
def port():
    with local_server(ToyEngine()) as server:
        yield server.address.rpartition(":")[2]


@pytest.fixture
def proxy(port, monkeypatch):
    with Proxy(f"127.0.0.1:{port}") as running:
        for name, value in running.environment.items():
            monkeypatch.setenv(name, value)
        yield running


@pytest.fixture
def channels(monkeypatch):
    """Stands in for gRPC's channels, so that nothing is looked up or connected to."""
    opened = mock.MagicMock()
    for api in ("grpc", "grpc.aio"):
        for kind in ("insecure_channel", "secure_channel"):
            monkeypatch.setattr(f"{api}.{kind}", opened)
    return opened


@both_clients
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "dns:///localhost", "ipv4:127.0.0.1"])
def test_loopback_never_goes_through_a_proxy(connect, port, proxy, host):
    with connect(f"{host}:{port}", proxy=proxy.url) as client:
        assert tag_of(client.protect(picture(4))) == 4
    assert proxy.asked == []


def test_nor_through_a_proxy_for_addresses(port, proxy, monkeypatch):
    monkeypatch.setenv("GRPC_ADDRESS_HTTP_PROXY", proxy.address)
    monkeypatch.setenv("GRPC_ADDRESS_HTTP_PROXY_ENABLED_ADDRESSES", "127.0.0.1")
    with Client(f"127.0.0.1:{port}") as client:
        assert tag_of(client.protect(picture(4))) == 4
    assert proxy.asked == []


@both_clients
def test_a_plain_link_takes_a_proxy_only_when_asked(connect, port, proxy, monkeypatch):
    monkeypatch.setattr("sfumato.clients.route.is_loopback", lambda _: False)
    target = f"127.0.0.1:{port}"
    for asked, tunnels in (None, []), (proxy.url, [target]):
        with connect(target, allow_insecure=True, proxy=asked) as client:
            assert tag_of(client.protect(picture(4))) == 4
        assert proxy.asked == tunnels


@pytest.mark.parametrize("loopback", [True, False])
def test_tls_follows_the_environments_proxy_beyond_loopback(port, proxy, monkeypatch, loopback):
    monkeypatch.setattr("sfumato.clients.route.is_loopback", lambda _: loopback)
    with Client(f"127.0.0.1:{port}", tls=Tls()) as client, pytest.raises(UnavailableError):
        client.info()  # This server has no TLS.
    assert bool(proxy.asked) is not loopback


@both_clients
@pytest.mark.parametrize(
    "target",
    [
        "faces.invalid:50051",
        "192.0.2.1:50051",
        "[2001:db8::1]:50051",
        "127.0.0.1.invalid:50051",
        "localhost.invalid",
        "unix:50051",
        "dns://192.0.2.1/localhost:50051",
        "ipv4:127.0.0.1:50051,192.0.2.1:50051",
    ],
)
def test_plain_text_beyond_loopback_is_refused_unless_allowed(connect, channels, target):
    with pytest.raises(RequestError, match="--allow-insecure"):
        connect(target, token="t")
    assert not channels.called
    Client(target, allow_insecure=True)
    Client(target, tls=Tls())
    assert channels.call_count == 2


@pytest.mark.parametrize(
    "target", ["127.8.0.1:1", "[::1]:1", "LOCALHOST", "unix:/run/s", "ipv6:[::1]:1"]
)
def test_every_spelling_of_loopback_is_allowed(channels, target):
    Client(target)
    assert channels.called


@pytest.mark.parametrize(
    ("target", "proxy", "form"),
    [("http://127.0.0.1:1", None, "HOST:PORT, not"), ("a.invalid:1", "b.invalid:1", "http://HOST")],
)
def test_an_address_of_the_wrong_form_is_named(channels, target, proxy, form):
    with pytest.raises(RequestError, match=form):
        Client(target, tls=Tls(), proxy=proxy)


@both_clients
def test_a_port_where_nothing_listens_is_explained(connect):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        target = f"127.0.0.1:{reserved.getsockname()[1]}"
        with connect(target) as client, pytest.raises(UnavailableError) as caught:
            client.info()
    assert str(caught.value) == (
        f"nothing is listening at {target}: start a server with `sfumato serve`, or check the "
        "address"
    )


def test_tls_to_a_plain_server_is_explained(port):
    client = Client(f"127.0.0.1:{port}", tls=Tls())
    with client, pytest.raises(UnavailableError, match="does not use TLS"):
        client.info()
