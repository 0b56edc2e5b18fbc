"""Run by test_cluster.py inside a network namespace that has nothing but loopback."""

import contextlib
import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest

from sfumato.clients import AccessError, Client, Options, RequestError, Retry
from tests.server.process import REAL, ROOT, serving
from tests.server.rig import health, idle_stream
from tests.server.toys import eventually, frame

ADDRESS = "127.0.0.1:50051"
PATIENCE_S = 300
POLICY = "gallery: g\npolicy gallery modes=pseudonym streams=0"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def replica_ticks():
    """Each replica's processor time by process id. This namespace has only our own processes."""
    ticks = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if b"ServeReplica" in (process / "cmdline").read_bytes():
                ticks[int(process.name)] = int(
                    (process / "stat").read_text().split(")")[-1].split()[11]
                )
    return ticks


def raylet():
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "comm").read_text() == "raylet\n":
                return process
    raise AssertionError("no raylet is running")


def joining(folder, fallback):
    """Serves on a cluster that does not spill, and falls back on that folder when it is full."""
    start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--port=6390"]
    start += ["--include-dashboard=false", "--disable-usage-stats"]
    start += ['--system-config={"automatic_object_spilling_enabled": false}']
    subprocess.run([*start, f"--object-spilling-directory={fallback}"], check=True)
    flags = f"--listen={ADDRESS}", "--replicas=1", "--allow-insecure", "--backend=cpu"
    return serving(folder, *flags, "--ray-address=127.0.0.1:6390", command=REAL, SFUMATO_SECRET="s")


def on_disk(folder):
    (fallback := ROOT / "build/ray").mkdir(parents=True, exist_ok=True)
    with joining(folder, fallback) as server:
        assert server.popen.wait(PATIENCE_S) == 1
    assert "--object-spilling-directory=/dev/shm" in server.output.splitlines()[-1], server.output


def in_memory(folder):
    with joining(folder, "/dev/shm") as server, Client(ADDRESS) as client:
        server.ready(PATIENCE_S)
        assert client.info().backend == "cpu"


def isolate():
    assert os.getpid() == 1
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", IFF_UP))


def replicas(folder):
    portrait, options = np.load(folder / "portrait.npy"), Options(subject_id="s", encoding="raw")
    flags = f"--listen={ADDRESS}", "--replicas=2", "--allow-insecure", "--backend=cpu"
    secrets = {"SFUMATO_SECRET": "s", "SFUMATO_TOKENS": "t\n" + POLICY}
    patient = {"timeout_s": PATIENCE_S, "retry": Retry(give_up_s=PATIENCE_S)}
    with (
        serving(folder, *flags, command=REAL, **secrets) as server,
        Client(ADDRESS, token="t", **patient) as client,
        Client(ADDRESS, token="wrong") as stranger,
        Client(ADDRESS, token="g") as gallery,
    ):
        server.ready(PATIENCE_S)
        assert b"--fallback_directory=/dev/shm/" in (raylet() / "cmdline").read_bytes()
        for pid in (raylet().name, *replica_ticks()):
            assert not int(Path(f"/proc/{pid}/coredump_filter").read_text(), 16)
        with idle_stream(ADDRESS, frame(1), [("authorization", "Bearer t")]):
            with grpc.insecure_channel(ADDRESS) as channel:
                assert health(channel) == "SERVING"
            with pytest.raises(AccessError):
                stranger.protect(portrait)
            with pytest.raises(AccessError):
                list(stranger.stream([portrait]))
            with pytest.raises(AccessError, match="only pseudonym"):
                gallery.protect(portrait)
            with pytest.raises(AccessError, match="limit of 0 streams"):
                list(gallery.stream([portrait]))
            with pytest.raises(RequestError, match="not an image"):
                client.protect(b"text")
            crops = {client.protect(portrait, options).faces[0].crop.data for _ in range(6)}
            assert len(crops) == 1
            assert client.info().fingerprint

        before = replica_ticks()
        assert len(before) == 2
        answers = []
        for answer in client.stream([portrait] * 50, options):
            answers.append(answer)
            if answer.frame_id == 30:
                now = replica_ticks()
                os.kill(max(before, key=lambda pid: now[pid] - before[pid]), signal.SIGKILL)
        assert [answer.frame_id for answer in answers] == list(range(50))
        assert answers[0].connection < answers[-1].connection
        first, last = (answers[n].result.faces[0].crop.to_array().astype(int) for n in (0, -1))
        assert np.abs(first - last).mean() < 1
        assert all(answer.result.faces[0].status == "protected" for answer in answers)

        server.popen.terminate()
        eventually(lambda: server.popen.poll() is not None, PATIENCE_S)
        assert server.popen.returncode == 0, server.output


if __name__ == "__main__":
    isolate()
    {scene.__name__: scene for scene in (replicas, on_disk, in_memory)}[sys.argv[1]](
        Path(sys.argv[2])
    )
