"""These only load settings: nothing here opens a port."""

import inspect
import json
import os
from unittest.mock import patch

import pytest

from sfumato.cli.serve import serve
from sfumato.pipeline.errors import InputError
from sfumato.server import settings
from sfumato.server.settings import Settings

TLS = {"tls_cert": "a.pem", "tls_key": "a.key"}
TOKEN = {"SFUMATO_TOKENS": "t"}


def load_settings(flags, file, environ):
    with patch.dict(os.environ, environ, clear=True):
        return settings.load_settings(flags, file)


def test_each_released_setting_means_the_same_from_each_source(tmp_path):
    released = {
        "listen": "127.0.0.1:7", "backend": "cpu", "bundle": "org/name", "threads": 3,
        "allow_insecure": True, "allow_members": True, "min_strength": 0.5,
        "max_image_bytes": 9, "max_pixels": 8, "max_faces": 7, "max_streams": 6, "max_stills": 5,
        "max_batch": 4, "batch_wait_ms": 0.0, "batch_target_ms": 2.5, "stall_timeout_s": 1.5,
        "drain_timeout_s": 0.0, "metrics_listen": "[::1]:9", "log_level": "debug",
    }  # fmt: skip
    for name in ("secret_file", "token_file", "member_token_file", "tls_cert", "tls_key"):
        released[name] = str(tmp_path / name)
        (tmp_path / name).write_text(f"[{name}]")
    file = tmp_path / "a.toml"
    file.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in released.items()))
    environ = {f"SFUMATO_{name.upper()}": str(value) for name, value in released.items()}
    expected = Settings(
        **{name: value for name, value in released.items() if not name.endswith("_file")},
        secret=b"[secret_file]",
        tokens=("[token_file]",),
        member_tokens=("[member_token_file]",),
    )
    for sources in ((released, None, {}), ({}, file, {}), ({}, None, environ)):
        assert load_settings(*sources) == expected
    inline = {"SFUMATO_TOKENS": '["a"]\nb', "SFUMATO_SECRET": " 12 ", "SFUMATO_THREADS": ""}
    assert load_settings({}, None, inline) == Settings(tokens=('["a"]', "b"), secret=b"12")


def test_a_file_with_workers_tenants_and_large_limits_loads(tmp_path):
    stored = {
        "smallest_face": 40, "workers": 4, "devices": [0, 1], "max_effort": "normal",
        "memory_budget_mb": 2048, "max_image_bytes": 192 << 20, "token_file": "tokens",
    }  # fmt: skip
    (tmp_path / "tokens").write_text("# cameras\nacme: one\nplain\n")
    file = tmp_path / "a.toml"
    file.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in stored.items()))
    del stored["token_file"]
    assert load_settings({}, file, {}) == Settings(**stored, tokens=("acme: one", "plain"))


def test_settings_made_in_python_ignore_the_environment(monkeypatch):
    monkeypatch.setenv("SFUMATO_MAX_STREAMS", "1")
    assert Settings().max_streams == 512


def test_flags_win_over_the_environment_which_wins_over_the_file(tmp_path):
    file = tmp_path / "sfumato.toml"
    file.write_text('max_faces = 1\nmax-streams = 1\nmax_batch = 1\nsecret_file = "secret"\n')
    (tmp_path / "secret").write_text("from a file\n")
    environ = {"SFUMATO_MAX_STREAMS": "2", "SFUMATO_MAX_BATCH": "2", "SFUMATO_KEY": "other"}
    settings = load_settings({"max_batch": 3, "max_faces": None}, file, environ)
    assert (settings.max_faces, settings.max_streams, settings.max_batch) == (1, 2, 3)
    assert settings.secret == b"from a file"
    assert load_settings({}, file, {"SFUMATO_SECRET": "newer"}).secret == b"newer"
    assert "from a file" not in repr(settings)


def test_files_saved_on_windows_mean_the_same(tmp_path):
    texts = {
        "a.toml": 'secret_file = "secret"\ntoken_file = "tokens"\n',
        "secret": "abc\n",
        "tokens": "# the gate's cameras\none \n\ntwo==\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text, "utf-8-sig", newline="\r\n")
    settings = load_settings({}, tmp_path / "a.toml", {})
    assert (settings.secret, settings.tokens) == (b"abc", ("one", "two=="))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"max_stream = 3", "max_stream is not a setting"),
        (b"max_streams = ", "line 1|end of document"),
        ("max_streams = 3".encode("utf-16"), "UTF-8"),
        (b"min_strength = 2", "min_strength"),
        (b'listen = "50051"', "HOST:PORT"),
        (b'secret = "hush"', "secret_file"),
        (b'token_file = "empty"', "holds no tokens"),
        (b'secret_file = "blank"', "holds no secret"),
        (b'token_file = "wide"', "ASCII"),
        (b'token_file = "spaced"', "entry 2"),
        (b'token_file = "forgotten"', "TENANT: TOKEN"),
        (b'token_file = "twice"', "listed for a and b"),
        (b'devices = "0,x"', "devices"),
        (b"devices = [0, 1]\nworkers = 1", "as many --workers"),
        (b'devices = 0\nbackend = "cpu"', "cpu back end"),
        (b"gpu_share = 0.5", "--replicas"),
        (b'tls_cert = "a"', "together"),
        (b'tls_client_ca = "a"', "needs --tls-cert"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, words):
    (tmp_path / "empty").write_text("# nobody yet\n")
    (tmp_path / "spaced").write_text("one\nacme hush\n")
    (tmp_path / "forgotten").write_text("acme: \n")
    (tmp_path / "twice").write_text("a: hush\nb: hush\n")
    (tmp_path / "blank").write_text("\n")
    (tmp_path / "wide").write_text("hush", "utf-16")
    (tmp_path / "a.toml").write_bytes(text)
    with pytest.raises(InputError, match=words) as caught:
        load_settings({}, tmp_path / "a.toml", {})
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "192.0.2.1", "camera.example"])
@pytest.mark.parametrize("name", ["listen", "http_listen"])
def test_leaving_loopback_needs_tls_and_credentials_or_the_flag(host, name):
    listen = {name: f"{host}:50051"}
    for flags, environ in (({}, {}), (TLS, {}), ({}, TOKEN), (TLS, {"SFUMATO_MEMBER_TOKENS": "m"})):
        with pytest.raises(InputError, match="--allow-insecure"):
            load_settings(listen | flags, None, environ)
    for flags, environ in (
        (TLS, TOKEN),
        (TLS | {"tls_client_ca": "ca.pem"}, {}),
        ({"allow_insecure": True}, {}),
    ):
        assert getattr(load_settings(listen | flags, None, environ), name) == listen[name]


@pytest.mark.parametrize("address", ["127.0.0.1:0", "localhost:1", "[::1]:50051"])
def test_loopback_needs_nothing(address):
    assert load_settings({"listen": address}, None, {}).listen == address


def test_a_cluster_needs_the_flag_and_a_secret():
    secret, flags = {"SFUMATO_SECRET": "s"}, {"replicas": 2, "allow_insecure": True}
    with pytest.raises(InputError, match="every interface"):
        load_settings({"replicas": 2}, None, secret)
    with pytest.raises(InputError, match="one secret"):
        load_settings(flags, None, {})
    with pytest.raises(InputError, match="no TLS"):
        load_settings(flags | TLS, None, secret)
    with pytest.raises(InputError, match="gRPC alone"):
        load_settings(flags | {"http_listen": "127.0.0.1:1"}, None, secret)
    assert load_settings(flags, None, secret).replicas == 2


def test_each_setting_has_a_flag_and_no_flag_takes_a_secret():
    flags, fields = set(inspect.signature(serve).parameters), set(Settings.model_fields)
    assert fields - flags == {"secret", "tokens", "member_tokens"}
    assert flags - fields == {"config", "secret_file", "token_file", "member_token_file"}


@pytest.mark.parametrize(
    ("given", "count"),
    [({}, 0), ({"workers": 1}, 0), ({"workers": 3}, 3), ({"devices": "1"}, 1)],
)
def test_one_engine_needs_no_worker_process_unless_it_is_given_a_device(given, count):
    assert load_settings(given, None, {}).worker_count == count
    assert load_settings({}, None, {"SFUMATO_DEVICES": "0, 2"}).devices == (0, 2)
