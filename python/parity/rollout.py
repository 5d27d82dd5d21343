"""`lerobot-rollout` takes the commands that `awr train` prints, and drives the simulator with our export."""

import os
import re
import subprocess
from collections.abc import Iterator
from typing import Any

import numpy as np
from lerobot.configs import parser
from lerobot.rollout import RolloutConfig
from lerobot.scripts import lerobot_rollout

from harness.binaries import execute
from harness.results import Result, parity
from sim import rig

VARIABLES = {"ROBOT_PORT": "no port", "ROBOT_ID": "mine", "CAMERA_1_WRIST": "2", "CAMERA_2_FRONT": "0"}


def printed_flags(text: str) -> list[list[str]]:
    """The arguments of each command, as a shell hands them over."""
    commands = re.findall(r"^  lerobot-rollout ((?:.*\\\n)*.*)", text, re.MULTILINE)
    shells = [["sh", "-c", f"printf '%s\\n' {flags}"] for flags in commands]
    return [subprocess.check_output(sh, env=os.environ | VARIABLES, text=True).splitlines() for sh in shells]


def parsed(flags: list[str]) -> Any:
    """What `lerobot-rollout` makes of them for a physical arm. Nothing is connected."""
    configs = []

    @parser.wrap()
    def keep(config: RolloutConfig) -> None:
        configs.append(config)

    rig.command(keep, flags)
    return configs[0]


def faults(text: str, policies: list[str], use_degrees: bool) -> int:
    cameras = [(name, c["width"], c["height"], c["fps"]) for name, c in rig.CAMERAS.items()]
    count = 0
    for config, policy in zip(map(parsed, printed_flags(text)), policies, strict=True):
        robot = config.robot
        right = [
            str(config.policy.pretrained_path) == policy,
            (config.task, config.fps) == (rig.TASK, rig.FPS) and not config.rename_map,
            (robot.port, robot.id, robot.use_degrees) == ("no port", "mine", use_degrees),
            [(name, c.width, c.height, c.fps) for name, c in robot.cameras.items()] == cameras,
            [camera.index_or_path for camera in robot.cameras.values()] == [2, 0],
        ]
        count += right.count(False)
    return count


def run() -> Iterator[Result]:
    trained = rig.trained()
    wrong = faults(
        trained.printed, [str(trained.run / "policies" / name) for name in ("bc", "calibrated")], False
    )
    dataset, out = rig.record(rig.FOLDER / "degrees", True, 1), rig.FOLDER / "run-degrees"
    printed = execute(
        "awr", "train", dataset.root, "--out", out, "--config", "demo", "--arms", "bc", "--steps", 1
    ).stdout
    yield parity("rollout-command", wrong + faults(printed, [str(out / "policies/bc")], True), 0)

    # The printed command again, with the simulator in place of the arm's port and cameras.
    hardware = tuple(f"--robot.{name}=" for name in ("type", "port", "id", "cameras"))
    flags = [flag for flag in printed_flags(trained.printed)[0] if not flag.startswith(hardware)]
    with rig.watching() as motion:
        more = ["--return_to_initial_position=false", "--duration=10", "--device=cpu"]
        rig.command(lerobot_rollout.main, [*flags, *rig.robot_flags(), *more])

    # A policy run in the wrong units, or without its statistics, leaves the range that it was shown.
    shown, targets = np.array(trained.dataset.hf_dataset["action"]), np.array(motion.targets)
    low, high = shown.min(0), shown.max(0)
    moved = float(np.ptp(motion.poses, axis=0).max())
    assert len(targets) > 10 and moved > 5, f"the arm moved by {moved} in {len(targets)} steps"
    outside = (np.maximum(low - targets, targets - high).clip(0) / (high - low)).max()
    yield parity("rollout", outside, 0.5, steps=len(targets), moved=round(moved, 1))
