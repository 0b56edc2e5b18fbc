import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import pytest

from sfumato.pipeline import InputError
from sfumato.server import Settings
from tests.server.process import ROOT

# Ray listens on every interface, so it gets a network of its own. With its own process ids too,
# nothing that it started can outlive the test.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
# Despite its name, the second makes Ray use loopback on any system, and look for no other address.
RAY_SETTINGS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Ray's own
@pytest.mark.parametrize(
    ("settings", "gpus", "share"),
    [
        ({"replicas": 1}, 1, 0.51),
        ({"replicas": 3, "backend": "tensorrt"}, 1, 0.3333),
        ({"replicas": 4}, 2, 0.5),
        ({"replicas": 2, "gpu_share": 0.1}, 2, 0.1),
        ({"replicas": 2, "backend": "cpu"}, 2, 0),
        ({"replicas": 2}, 0, 0),
    ],
)
def test_a_replica_reserves_only_part_of_a_gpu(settings, gpus, share):
    pytest.importorskip("ray")
    from sfumato.server.transport.ray import reservation

    settings = Settings(secret=b"s", allow_insecure=True, **settings)
    assert reservation(settings, {"CPU": 8, "GPU": gpus}) == {"CPU": 1, "GPU": share}
    with pytest.raises(InputError, match="GPUs; this machine has 0"):
        reservation(settings.model_copy(update={"backend": "cuda"}), {"CPU": 8})


@pytest.mark.slow
def test_two_replicas_serve_the_same_stubs_and_a_stream_outlives_one(portraits, tmp_path):
    np.save(tmp_path / "portrait.npy", portraits[0])
    run_isolated("replicas", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("scene", ["on_disk", "in_memory"])
def test_a_cluster_is_joined_only_if_its_full_store_stays_in_memory(scene, tmp_path):
    run_isolated(scene, tmp_path)


def run_isolated(scene, folder):
    if importlib.util.find_spec("ray") is None:
        pytest.skip("needs the cluster extra")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs network namespaces")
    # Ray's sockets need a shorter path than pytest's, and it writes a token into the home folder.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:
        run = subprocess.run(
            [*ISOLATED, sys.executable, "-m", "tests.server.cluster_run", scene, folder],
            cwd=ROOT,
            env=os.environ | RAY_SETTINGS | {"RAY_TMPDIR": short, "HOME": short},
            capture_output=True,
            text=True,
            timeout=900,
        )
    assert run.returncode == 0, run.stderr
