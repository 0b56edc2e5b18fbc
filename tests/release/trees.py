"""Running a release's own code."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RELEASES = ("7f02eb7", "e530e94")


def unpack(commit, folder):
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout has no history back to release {commit}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def run_in(tree, *arguments, cwd=None):
    path = os.pathsep.join(str(package.parent) for package in tree.glob("*/sfumato"))
    environment = os.environ | {"PYTHONPATH": path}
    return subprocess.check_output([sys.executable, *arguments], env=environment, cwd=cwd or tree)
