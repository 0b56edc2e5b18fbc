import shutil
import subprocess
from pathlib import Path

import pytest

PROTOS = Path(__file__).parents[2] / "protos"
BUF = PROTOS / "node_modules/.bin/buf"
BREAKING = ("breaking", "--against", PROTOS / "baseline.binpb")
pytestmark = pytest.mark.skipif(not BUF.exists(), reason="run `npm ci` in protos")


def buf(folder, *arguments):
    run = subprocess.run([BUF, *arguments], cwd=folder, capture_output=True, text=True)
    return run.returncode, run.stdout + run.stderr


def test_the_contract_is_clean_and_keeps_its_promises():
    assert buf(PROTOS, "lint") == buf(PROTOS, *BREAKING) == (0, "")


def test_a_renumbered_field_is_caught(tmp_path):
    shutil.copytree(PROTOS / "sfumato", tmp_path / "sfumato")
    shutil.copy(PROTOS / "buf.yaml", tmp_path)
    contract = tmp_path / "sfumato/v1/sfumato.proto"
    contract.write_text(contract.read_text().replace("strength = 3;", "strength = 30;"))
    code, output = buf(tmp_path, *BREAKING)
    assert code and "strength" in output
