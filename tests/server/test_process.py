import json
import signal
import urllib.request

import grpc
import pytest

from sfumato.clients import Client, Options, ServiceError
from sfumato.v1.sfumato_pb2_grpc import SfumatoServiceStub
from tests.server.process import REAL, serving
from tests.server.rig import Call, idle_stream, refusal
from tests.server.toys import PATIENCE_S, frame, picture, tag_of


def test_sigterm_under_load_drains_and_exits_well(tmp_path):
    with (
        serving(tmp_path, "--drain-timeout-s=600") as server,
        grpc.insecure_channel(server.ready()["listen"]) as channel,
    ):
        stub = SfumatoServiceStub(channel)
        idle, busy = Call(stub), Call(stub).send(*(frame(tag % 50) for tag in range(5000)))
        responses = [next(busy.responses)]
        server.popen.send_signal(signal.SIGTERM)
        assert refusal(responses.extend, busy.responses)[:2] == ("UNAVAILABLE", "UNAVAILABLE")
        assert refusal(list, idle.responses)[0] == "UNAVAILABLE"
        assert [tag_of(r.result) for r in responses] == [n % 50 for n in range(len(responses))]
        assert server.popen.wait(PATIENCE_S) == 0
        assert server.events("random_secret") and server.events("stopped")
        assert all(json.loads(line) for line in server.output.splitlines())


@pytest.mark.parametrize(("tag", "words"), [(66, "illegal memory access"), (68, "no progress")])
def test_a_fatal_fault_or_a_hang_ends_the_process_and_names_the_cause(tmp_path, tag, words):
    with (
        serving(tmp_path, "--hang-timeout-s=1") as server,
        grpc.insecure_channel(server.ready()["listen"]) as channel,
    ):
        call = Call(SfumatoServiceStub(channel)).send(frame(tag))
        assert refusal(list, call.responses)[0] == "UNAVAILABLE"
        assert server.popen.wait(PATIENCE_S) == 1
        assert words in server.events("backend_failed")[0]["message"]
        assert "Traceback" not in server.output


def test_logs_and_metrics_tell_what_happened_and_no_secret_or_core_is_kept(tmp_path):
    flags = "--metrics-listen=127.0.0.1:0", "--log-level=debug"
    secrets = {"SFUMATO_SECRET": "hush-secret", "SFUMATO_TOKENS": "hush-token"}
    options = Options(key="hush-key", subject_id="hush-subject")
    with serving(tmp_path, *flags, **secrets) as server:
        ready = server.ready()
        with Client(ready["listen"], token="hush-token") as client:
            stages = list(client.protect(picture(1), options).timings_ms)
            with pytest.raises(ServiceError):
                client.protect(picture(67), options)
        with Client(ready["listen"], token="hush-wrong") as client, pytest.raises(ServiceError):
            client.info()
        with urllib.request.urlopen(f"http://{ready['metrics']}/metrics") as page:
            metrics = page.read().decode()
    outcomes = [event["outcome"] for event in server.events("call")]
    assert outcomes == ["ok", "internal", "unauthenticated"]
    assert server.events("picture_failed")[0]["error"] == "KeyError"
    assert stages[2].endswith(" 0")  # the process's dumpable flag
    assert "hush" not in server.output + metrics
    assert not server.events("random_secret")
    for line in (
        "sfumato_ready 1.0",
        'sfumato_pictures_total{outcome="ok"} 1.0',
        'sfumato_faces_total{reason="",status="protected"} 1.0',
        'sfumato_stage_seconds_count{stage="queue"} 1.0',
        "sfumato_batch_size_count 2.0",
    ):
        assert line in metrics


@pytest.mark.parametrize(
    ("flag", "words"), [("--max-streams=0", "max_streams"), ("--backend=cuda", "cuda")]
)
def test_a_server_that_cannot_start_says_why_in_one_line(tmp_path, flag, words):
    with serving(tmp_path, flag, command=REAL, CUDA_VISIBLE_DEVICES="") as server:
        assert server.popen.wait(PATIENCE_S) == 1
    assert words in server.output.splitlines()[-1].lower()
    assert "Traceback" not in server.output


@pytest.mark.slow
def test_a_client_that_pings_on_an_idle_stream_stays_connected(toy):
    with idle_stream(toy.address, frame(1)):
        pass
