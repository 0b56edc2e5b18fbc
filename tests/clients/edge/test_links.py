"""Certificates and proxies, on the links to cameras and to media servers."""

from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

import pytest

from sfumato.benchmarks.edge.site import Camera
from sfumato.clients.camera import CameraError, capture
from sfumato.media.network import Trust
from tests.cli.command import sfumato
from tests.clients.edge.sites import frames_of, running
from tests.clients.proxy import Proxy
from tests.clients.toy_camera import network_camera
from tests.media.clips import encode
from tests.server.toys import eventually, picture


@pytest.fixture
def clip():
    images = [picture(60, 96, 128)] * 10
    return encode(Path("in.mkv"), "libx264", images, max_b_frames=0, gop_size=5)


@pytest.fixture(autouse=True)
def proxy(monkeypatch):
    """The environment names a proxy, which nothing may use."""
    with Proxy("127.0.0.1:0") as opened:
        for name, value in opened.environment.items():
            monkeypatch.setenv(name, value)
        yield
        assert opened.asked == []


@contextmanager
def camera_behind(way, near=None, far=None):
    """The URL of a host that points to the camera. `near` and `far` are their certificates."""
    clip = encode(Path("a.ts"), "libx264", [picture(60, 96, 128)] * 20)
    with network_camera(clip.read_bytes(), tls=far) as url:
        url = url.replace("live", "a.ts")
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n"
        with (
            network_camera(playlist.replace("admin:hunter2@", "").encode(), tls=near) as listing,
            network_camera(b"", 302, tls=near, location=url) as redirecting,
        ):
            ways = {"playlist": listing.replace("live", "a.m3u8"), "redirection": redirecting}
            yield ways.get(way, url)


def plays(url, trust=None):
    with closing(capture(url, trust=trust)) as frames:
        return len(list(islice(frames, 3))) == 3


def refusal(url, trust=None):
    with pytest.raises(CameraError, match=r"certificate is refused.*source_ca") as caught:
        plays(url, trust)
    assert "hunter2" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("way", ["straight", "redirection", "playlist"])
def test_a_plain_camera_is_read_with_no_proxy(way):
    with camera_behind(way) as url:
        assert plays(url)


def test_an_https_camera_must_prove_its_name(clip, pairs, monkeypatch):
    with network_camera(clip.read_bytes(), tls=pairs["right"]) as url:
        assert "self-signed" in refusal(url)
        assert plays(url, Trust(ca=pairs["right"][0]))
        monkeypatch.setenv("SSL_CERT_FILE", str(pairs["right"][0]))
        assert plays(url)
    with network_camera(clip.read_bytes(), tls=pairs["misnamed"]) as url:
        assert "mismatch" in refusal(url, Trust(ca=pairs["misnamed"][0]))
        assert plays(url, Trust(insecure=True))


@pytest.mark.parametrize("name", ["right", "misnamed"])
@pytest.mark.parametrize("way", ["redirection", "playlist"])
def test_a_host_that_a_camera_points_to_is_checked_too(pairs, name, way):
    Path("both.pem").write_bytes(b"".join(pem.read_bytes() for pem, _ in pairs.values()))
    with camera_behind(way, near=pairs["right"], far=pairs[name]) as url:
        if name == "right":
            assert plays(url, Trust(ca="both.pem"))
            return
        with pytest.raises(CameraError):
            plays(url, Trust(ca="both.pem"))
        assert plays(url, Trust(insecure=True))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["right", "misnamed"])
@pytest.mark.parametrize("scheme", ["rtsps", "rtmps", "hls"])
def test_a_media_server_as_a_camera_must_prove_its_name(
    start_media_server, clip, pairs, scheme, name
):
    media_server = start_media_server(tls=pairs[name], password="hunter2")
    url, own = media_server.url("a", scheme, "viewer:hunter2"), Trust(ca=pairs[name][0])
    if scheme == "rtmps":
        url = media_server.url("a?user=viewer&pass=hunter2", scheme)
    with Camera(clip, media_server.url("a")):
        eventually(lambda: "is publishing" in media_server.log.read_text())
        refusal(url, None if name == "right" else own)
        assert plays(url, own if name == "right" else Trust(insecure=True))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["right", "misnamed"])
@pytest.mark.parametrize("scheme", ["rtsps", "rtmps"])
def test_a_media_server_as_an_output_must_prove_its_name(
    server, start_media_server, pairs, scheme, name
):
    # An RTMP server studies a stream for a while before it takes it.
    clip = encode(Path("in.mkv"), "libx264", [picture(60, 96, 128)] * 60)
    media_server, own = start_media_server(tls=pairs[name]), f"--out-ca={pairs[name][0]}"
    out = media_server.url("a", scheme)
    command = ["stream", clip, f"--server={server}", "--output=frame", f"--out={out}"]
    refused = sfumato(*command, *[own] * (name == "misnamed"))
    assert (
        refused.code == 1
        and "certificate is refused" in refused.text
        and "--out-ca" in refused.text
    )
    assert "is publishing" not in media_server.log.read_text()
    ended = sfumato(*command, own if name == "right" else "--out-insecure")
    assert ended.code == 0, ended.text
    eventually(lambda: "is publishing" in media_server.log.read_text())


def test_each_camera_has_its_own_trust(server, clip, pairs, caplog):
    caplog.set_level("INFO", "sfumato.edge")
    with (
        network_camera(clip.read_bytes(), tls=pairs["right"]) as url,
        running(f"""
            server.address = "{server}"
            camera = [
                {{name = "a", source = "{url}", source_ca = '{pairs["right"][0]}'}},
                {{name = "b", source = "{url}", source_insecure = true}},
                {{name = "c", source = "{url}", out_insecure = true}},
            ]
        """) as sessions,
    ):
        eventually(lambda: frames_of(sessions["a"]) == frames_of(sessions["b"]) == 10)
        eventually(lambda: "c: cannot read https://127.0.0.1" in caplog.text)
    assert frames_of(sessions["c"]) == 0
