import shutil
import subprocess
from contextlib import ExitStack

import pytest

from sfumato.benchmarks.edge.site import MediaServer
from sfumato.server import local_server
from tests.server.toys import ToyEngine


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("SFUMATO_KEY", "SFUMATO_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def start_media_server(tmp_path):
    """Takes `MediaServer`'s arguments."""
    if not shutil.which("mediamtx"):
        pytest.skip("this needs mediamtx on the PATH; conda-forge has it")
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(MediaServer(tmp_path, **settings))


@pytest.fixture
def server():
    with local_server(ToyEngine()) as opened:
        yield opened.address


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    """Self-signed certificates with their keys: for this host, and for another."""
    if not shutil.which("openssl"):
        pytest.skip("openssl makes the test's certificates")
    folder = tmp_path_factory.mktemp("pems")
    hosts = {"right": "IP:127.0.0.1", "misnamed": "DNS:other.example"}
    for name, host in hosts.items():
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
            f"-subj /CN={name} -addext subjectAltName={host} -keyout {name}.key -out {name}.pem"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return {name: (folder / f"{name}.pem", folder / f"{name}.key") for name in hosts}
