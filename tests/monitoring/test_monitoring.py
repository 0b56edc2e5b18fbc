"""The alert rules and the dashboard, against Prometheus's own programs."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from sfumato.benchmarks.edge.site import free_port
from tests.clients.edge.sites import SECRET, MjpegCamera, Receiver, running
from tests.server.rig import rig
from tests.server.toys import eventually
from tests.server.web import ANY_PORT, fetch, post

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="this needs Prometheus")
FOLDER = Path(__file__).parents[2] / "monitoring"
GROUPS = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]
ALERTS = {rule["alert"]: rule["expr"] for group in GROUPS for rule in group["rules"]}
ZERO, ONE, RISING = "0x30", "1x30", "0+60x30"
# For each alert: a series, its values when all is well and when not, and any that it needs beside.
CASES = {
    "Unreachable": ('up{job="sfumato-edge"}', ONE, ZERO, {'up{job="other"}': ZERO}),
    "NotReady": ("sfumato_ready", "0 0 1x28", ZERO, {}),
    "WorkerMissing": ("sfumato_workers", "2x26 1 2 2 2", "2x5 1x24", {}),
    "PicturesFail": ('sfumato_pictures_total{outcome="internal"}', ONE, "0x28 1 1", {}),
    "ModelFaults": ('sfumato_faces_total{reason="model_fault"}', ONE, "0x28 1 1", {}),
    "DropsFrames": (
        *('sfumato_pictures_total{outcome="superseded"}', "0+3x30", "0+9x30"),
        {'sfumato_pictures_total{outcome="ok"}': RISING},
    ),
    "Slow": (
        *('sfumato_picture_seconds_bucket{le="1.0"}', RISING, "0+58x30"),
        {f'sfumato_picture_seconds_bucket{{le="{le}"}}': RISING for le in ("2.5", "+Inf")},
    ),
    "RefusesCalls": ('sfumato_calls_total{outcome="busy"}', "0x27 9 9 9", RISING, {}),
    "CameraDown": ("sfumato_edge_camera_up", "1x29 0", ZERO, {}),
    "CameraBlackOrFrozen": (
        *("sfumato_edge_picture_frozen", ZERO, ONE),
        {"sfumato_edge_picture_black": ZERO},
    ),
    "CameraUnprotected": ("sfumato_edge_camera_up", ZERO, ONE, {"sfumato_edge_server_up": ZERO}),
    "CameraOverloaded": ("sfumato_edge_overloaded", "0 0 1 " * 10, "1 1 0 " * 10, {}),
    "OutputDown": ("sfumato_edge_outputs_up", ONE, ZERO, {}),
    "WebhookBehind": ("sfumato_edge_webhook_behind_seconds", "30x30", RISING, {}),
    "VisitsLost": ("sfumato_edge_webhook_dropped_total", ONE, "0x28 1 1", {}),
}


def promtool(*arguments, given=None):
    run = subprocess.run(["promtool", *arguments], input=given, capture_output=True, text=True)
    assert not run.returncode, run.stdout + run.stderr


def test_each_alert_fires_on_its_fault_and_not_without_it(tmp_path):
    assert {f"Sfumato{name}" for name in CASES} == set(ALERTS)
    tests = []
    for name, (series, well, unwell, others) in CASES.items():
        firing = f'count(ALERTS{{alertname="Sfumato{name}", alertstate="firing"}}) or vector(0)'
        for count, values in enumerate((well, unwell)):
            inputs = {series: values.strip(), **others}
            check = {"expr": firing, "eval_time": "30m", "exp_samples": [{"value": count}]}
            given = [{"series": each, "values": text} for each, text in inputs.items()]
            tests.append({"interval": "1m", "input_series": given, "promql_expr_test": [check]})
    file = tmp_path / "tests.yml"
    file.write_text(yaml.safe_dump({"rule_files": [str(FOLDER / "alerts.yml")], "tests": tests}))
    promtool("check", "rules", "--lint-fatal", FOLDER / "alerts.yml")
    promtool("test", "rules", file)


@contextmanager
def prometheus(*targets):
    """Gives a function from a query to its series."""
    address, job = f"127.0.0.1:{free_port()}", {"job_name": "sfumato", "scrape_interval": "1s"}
    config = {"scrape_configs": [job | {"static_configs": [{"targets": list(targets)}]}]}
    Path("prometheus.yml").write_text(yaml.safe_dump(config))
    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=data"

    def query(expression):
        with suppress(ConnectionError):
            answer = fetch(address, f"/api/v1/query?{urlencode({'query': expression})}")
            assert answer.status in (200, 503), answer.body
            return answer.status == 200 and answer.json["data"]["result"]

    with subprocess.Popen(["prometheus", *flags, f"--web.listen-address={address}"]) as process:
        try:
            yield query
        finally:
            process.kill()


@pytest.mark.slow
def test_a_real_run_gives_every_panel_and_alert_its_series(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    panels = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
    plotted = [target["expr"] for panel in panels for target in panel.get("targets", ())]
    selectors = re.findall(r"\b(?:sfumato_\w+|up\b)(?:\{.*?\})?", " ".join(ALERTS.values()))
    agent = f"127.0.0.1:{free_port()}"
    with (
        rig(metrics_listen="127.0.0.1:0", **ANY_PORT) as toy,
        MjpegCamera(5) as camera,
        Receiver() as receiver,
        running(f"""
            server.address = "{toy.address}"
            agent.metrics = "{agent}"
            [[camera]]
            name = "door"
            source = "{camera.url}"
            webhook = "{receiver.url}"
            webhook_secret = "{SECRET}"
        """),
        prometheus(toy.server.metrics_address, agent) as query,
    ):
        assert post(toy.server.http_address, "strength=0").status == 403
        eventually(lambda: query("count(count_over_time(up[1m]) > 3) == 2"))
        for expression in (*plotted, *selectors):
            filled = re.sub(r"\$\w+", ".*", expression.replace("$__rate_interval", "1m"))
            assert query(filled), expression
        for address in (toy.server.metrics_address, agent):
            promtool("check", "metrics", given=fetch(address, "/metrics").body.decode())
        down = ALERTS["SfumatoCameraDown"]
        assert not query(down)
        camera.on = False
        assert eventually(lambda: query(down))[0]["metric"]["camera"] == "door"
