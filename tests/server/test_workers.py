import os
import signal
import urllib.request
from contextlib import contextmanager

import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families

from sfumato.clients import Client, Options
from sfumato.v1 import sfumato_pb2 as pb
from tests.server.process import REAL, serving
from tests.server.rig import Rig, health, refusal, statuses
from tests.server.toys import PATIENCE_S, eventually, frame, picture, raw, tag_of
from tests.server.web import fetch, post


class Front(Rig):
    def __init__(self, process, channel):
        self.process, self.address = process, process.ready()["listen"]
        super().__init__(self, None, channel, process.popen.terminate)

    def metric(self, name, **labels):
        with urllib.request.urlopen(f"http://{self.process.ready()['metrics']}") as page:
            families = list(text_string_to_metric_families(page.read().decode()))
        samples = [s for family in families for s in family.samples if s.name == f"sfumato_{name}"]
        values = [sample.value for sample in samples if sample.labels == labels]
        assert len(values) <= 1
        return sum(values)


@contextmanager
def front(folder, *flags, **environment):
    with (
        serving(folder, "--metrics-listen=127.0.0.1:0", *flags, **environment) as process,
        grpc.insecure_channel(process.ready()["listen"]) as channel,
    ):
        yield Front(process, channel)


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    with front(
        folder, "--devices=0,2", "--http-listen=127.0.0.1:0", CUDA_VISIBLE_DEVICES="4,5,6"
    ) as running:
        yield running


def test_http_reaches_the_workers(two):
    address = two.process.ready()["http"]
    assert len({post(address).json["timings"][2]["stage"] for _ in range(4)}) == 2
    for query, body in (("mode=x", None), ("", b"?")):
        assert post(address, query, body).refusal == (400, "invalid_input")
    assert fetch(address, "/v1/info").json["backend"] == "toy"


def who(response):
    """The process id, device, secret's sum and dumpable flag of the toy worker that answered."""
    return tuple(response.result.timings[2].stage.split())


def alive(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_streams_on_one_connection_spread_over_the_devices_and_stay_there(two):
    before = two.metric("pictures_total", outcome="ok")
    calls = [two.open().send(*map(frame, range(5))) for _ in range(4)]
    answers = [call.finish() for call in calls]
    assert all([tag_of(r.result) for r in each] == list(range(5)) for each in answers)
    (first,), (second,), (third,), (fourth,) = sorted({*map(who, each)} for each in answers)
    devices, secrets = ({worker[n] for worker in (first, second, third, fourth)} for n in (1, 2))
    assert devices == {"4", "6"} and len(secrets) == 1
    assert two.metric("pictures_total", outcome="ok") == before + 20
    assert (two.metric("ready"), two.metric("workers")) == (1, 2)


def test_a_worker_cannot_dump_core(two):
    assert who(two.stream([frame(1)])[0])[3] == "0"


def test_a_random_secret_gives_no_pseudonyms(two):
    assert pb.MODE_PSEUDONYM not in two.stub.GetServerInfo(pb.GetServerInfoRequest()).modes
    code, _, message = refusal(two.protect, mode=pb.MODE_PSEUDONYM, key=bytes(32))
    assert code == "FAILED_PRECONDITION" and "--secret-file" in message
    request = frame(1, options={"mode": pb.MODE_PSEUDONYM})
    assert statuses(two.stream([request])) == ["REJECTED"]


def test_calls_mean_the_same_through_the_front(two):
    info = two.info(mode=pb.MODE_BOTH)
    assert (info.backend, info.gallery_id) == ("toy", "identity")
    assert tag_of(two.protect(raw(picture(5, 2000, 2000)))) == 5
    assert refusal(two.protect, strength=0)[:2] == ("PERMISSION_DENIED", "NOT_ALLOWED")
    assert refusal(two.protect, 67)[:2] == ("INTERNAL", "INTERNAL")
    requests = [frame(1, options={"visits": True}), frame(2, image={"encoded": b"x"})]
    assert statuses(two.stream(requests)) == ["OK", "REJECTED", "CLOSING"]
    assert two.stream([]) == []
    as_bytes = two.channel.stream_stream("/sfumato.v1.SfumatoService/ProtectStream")
    assert refusal(list, as_bytes(iter([b"\xff\xff"] * 500)))[0] == "INVALID_ARGUMENT"


def test_cancelled_calls_leave_nothing_behind(two):
    for tag in range(40):
        call = two.open().send(*[frame(tag)] * 20)
        still = two.stub.Protect.future(pb.ProtectRequest(image=raw(picture(tag, 300, 300))))
        if not tag % 8:
            next(call.responses)
        call.responses.cancel()
        still.cancel()
    assert tag_of(two.protect(3)) == 3
    eventually(lambda: not two.metric("open_calls", kind="streams") + two.metric("memory_bytes"))
    assert all(line.startswith("{") for line in two.process.output.splitlines())
    assert '"logger": "asyncio"' not in two.process.output


@pytest.mark.slow
@pytest.mark.parametrize("killed", [True, False])
def test_a_dead_worker_ends_its_own_streams_only_and_is_replaced(two, killed):
    doomed, spared = calls = two.open(), two.open()
    pids = [who(next(call.send(frame(1)).responses))[0] for call in calls]
    counted, started = two.metric("batch_size_count"), len(two.process.events("worker_ready"))
    os.kill(int(pids[0]), signal.SIGKILL) if killed else doomed.send(frame(66))
    assert refusal(list, doomed.responses)[:2] == ("UNAVAILABLE", "UNAVAILABLE")
    assert health(two.channel) == "SERVING"
    assert who(spared.send(frame(2)).finish()[0])[0] == pids[1]
    eventually(lambda: len(two.process.events("worker_ready")) > started)
    assert (two.metric("workers"), two.metric("batch_size_count")) == (2, counted + 1)


@pytest.mark.slow
@pytest.mark.parametrize("whole_process", [True, False])
def test_a_worker_that_hangs_is_replaced(tmp_path, whole_process):
    with front(tmp_path, "--workers=2", "--hang-timeout-s=6") as two:
        doomed, spared = calls = two.open(), two.open()
        pids = [who(next(call.send(frame(1)).responses))[0] for call in calls]
        os.kill(int(pids[0]), signal.SIGSTOP) if whole_process else doomed.send(frame(68))
        assert refusal(list, doomed.responses)[:2] == ("UNAVAILABLE", "UNAVAILABLE")
        assert who(spared.send(frame(2)).finish()[0])[0] == pids[1]
        eventually(lambda: len(two.process.events("worker_ready")) == 3)
        assert not alive(pids[0]) and two.metric("workers") == 2
        assert all(tag_of(two.protect(tag)) == tag for tag in range(4))


def test_one_signal_drains_every_worker(two):
    calls = [two.open().send(frame(1, options={"visits": True})) for _ in range(2)]
    pids = [who(next(call.responses))[0] for call in calls]
    for pid in (*map(int, pids), two.process.popen.pid):
        os.kill(pid, signal.SIGTERM)
    for call in calls:
        responses = []
        assert refusal(responses.extend, call.responses)[0] == "UNAVAILABLE"
        assert statuses(responses) == ["CLOSING"]
    assert two.process.popen.wait(PATIENCE_S) == 0
    assert not any(map(alive, pids))


@pytest.mark.slow
def test_the_server_fails_when_its_last_worker_cannot_start_again(tmp_path):
    with front(tmp_path, "--devices=0", TOY_BROKEN=str(tmp_path / "broken")) as one:
        (tmp_path / "broken").touch()
        assert refusal(one.protect, 66)[0] == "UNAVAILABLE"
        assert one.process.popen.wait(PATIENCE_S) == 1
        assert one.process.output.splitlines()[-1].endswith("is left: the card has gone")


@pytest.mark.slow
def test_real_workers_give_one_look_and_do_not_outlive_a_killed_front(tmp_path, portraits):
    with serving(tmp_path, "--workers=2", "--backend=cpu", command=REAL) as server:
        with Client(server.ready()["listen"]) as client:
            faces = [client.protect(portraits[0], Options(key="k")).faces[0] for _ in range(4)]
        assert len({face.crop.data for face in faces}) == 1
    pids = [event["pid"] for event in server.events("worker_ready")]
    eventually(lambda: len(pids) == 2 and not any(map(alive, pids)))


@pytest.mark.slow
def test_workers_that_cannot_start_say_why_in_one_line(tmp_path):
    with serving(tmp_path, "--workers=2", "--bundle=absent", command=REAL) as server:
        assert server.popen.wait(PATIENCE_S) == 1
    assert "absent does not exist" in server.output.splitlines()[-1]
    assert "Traceback" not in server.output
