"""The wheel, installed outside the checkout, prints a `lerobot-rollout` command, which drives the
simulator at 30 fps. The first run records and trains the closed-loop study `slate`."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from harness.binaries import ROOT
from harness.results import Result, parity
from sim.rollout import FIRST_START, SECONDS
from sim.runs import FROM_CAMERAS, Run
from sim.study import STUDIES, recorded

SCENE, FPS, ATTEMPTS = "slate", 30, 4
MAX_SPEED = 120
# The simulator needs these, and the wheel does not.
SIMULATOR = ["so101-nexus==0.10.0", "scipy", "lerobot[dataset,feetech]==0.7.1"]


def install(folder: Path) -> Path:
    """Gives the new environment's `bin`."""
    uv, python = f"{sys.prefix}-uv/bin/uv", folder / "venv/bin/python"
    commands: list[list[object]] = [
        ["build", "--wheel", "--out-dir", folder, "--python", sys.executable, ROOT],
        ["venv", "--python", sys.executable, folder / "venv"],
        ["pip", "install", "--python", python, "--find-links", folder, "lerobot_policy_awr", *SIMULATOR],
    ]
    for command in commands:
        subprocess.run([uv, "--quiet", *map(str, command)], check=True)
    return python.parent


def attempt(bin: Path, command: str, start: int, front: int = 0) -> dict[str, Any]:
    variables = {"ROBOT_ID": "sim", "ROBOT_PORT": "none", "USE_DEGREES": "true"}
    variables |= {"CAMERA_1_FRONT": str(front), "CAMERA_2_WRIST": str(1 - front)}
    line = command.replace("lerobot-rollout", f'"{bin}/python" -m sim.stand_in {SCENE} {start}', 1)
    line += f" --duration={SECONDS}"
    printed = subprocess.check_output(["sh", "-c", line], env=os.environ | variables, cwd=bin, text=True)
    return json.loads(printed.splitlines()[-1])


def run() -> Iterator[Result]:
    study = Run(recorded(SCENE, STUDIES[SCENE].recordings[SCENE]), FROM_CAMERAS, "unlabelled-0")
    with tempfile.TemporaryDirectory() as folder:
        bin = install(Path(folder))
        flags = ["--out", str(study.folder), "--config", str(study.config), "--arms", "calibrated"]
        printed = subprocess.check_output([bin / "awr", "run", study.dataset, *flags], cwd=bin, text=True)
        [command] = re.findall(r"^  (lerobot-rollout (?:.*\\\n)*.*)", printed, re.MULTILINE)
        attempts = [attempt(bin, command, FIRST_START + start) for start in range(ATTEMPTS)]
        swapped = attempt(bin, command, FIRST_START, front=1)

    assert not any(it["error"] for it in attempts), [it["error"] for it in attempts]
    successes = sum(it["success"] for it in attempts)
    yield parity("wheel-succeeds", successes == 0, 0, successes=successes, attempts=ATTEMPTS)
    gaps = np.concatenate([np.diff(it["times"]) for it in attempts])
    yield parity("wheel-rate", abs(1 / gaps.mean() - FPS), 1, fps=round(1 / gaps.mean(), 1))
    # A stall is a frame that is missed altogether.
    yield parity("wheel-stall", gaps.max(), 2 / FPS, percentile_99=round(np.quantile(gaps, 0.99), 4))
    yield parity("wheel-limit", max(it["longest_step"] for it in attempts), MAX_SPEED / FPS + 1e-3)
    assert "look swapped" in swapped["error"], swapped["error"]
    yield parity("wheel-swapped", len(swapped["times"]), 0)
