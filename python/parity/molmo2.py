"""Molmo2, from frames and text to log p(True). The weights are random."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from harness.binaries import ROOT
from harness.results import Result


def run() -> Iterator[Result]:
    # These go in front of LeRobot's packages, for one process.
    packages = Path(f"{sys.prefix}-molmo2")
    if not (packages / "transformers").exists():
        uv = [f"{sys.prefix}-uv/bin/uv", "pip", "install", "--quiet", "--python", sys.executable]
        wanted = ["--target", str(packages), "transformers==5.27.*", f"numpy=={version('numpy')}"]
        subprocess.run([*uv, *wanted], env=os.environ | {"UV_NATIVE_TLS": "1"}, check=True)
    paths = {"PYTHONPATH": os.pathsep.join([str(packages), str(ROOT / "scripts")])}
    command = [sys.executable, "-m", "checks.vlm.molmo2"]
    yield from json.loads(subprocess.check_output(command, env=os.environ | paths).splitlines()[-1])
