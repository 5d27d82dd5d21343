"""`lerobot-rollout` takes the commands that `awr train` prints, and drives the simulator with our export:
waiting for each chunk, with real-time chunking, and through `lerobot-policy-server`."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from lerobot.configs import parser
from lerobot.rollout import RolloutConfig
from lerobot.scripts import lerobot_rollout

from harness.binaries import execute
from harness.results import Result, parity
from sim import rig

# The engines that infer in the background end a rollout if a chunk takes longer to compute than to carry out.
SLOW_FPS = 2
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


def roll_out(case: str, flags: list[str]) -> Result:
    # The simulator holds its last targets as an SO-101 does, but does not declare it.
    with rig.watching() as motion, patch.object(rig.SimSOFollower, "supports_position_hold", True):
        more = ["--return_to_initial_position=false", "--duration=10"]
        rig.command(lerobot_rollout.main, [*flags, *rig.robot_flags(), *more])

    # A policy run in the wrong units, or without its statistics, leaves the range that it was shown.
    shown, targets = np.array(rig.trained().dataset.hf_dataset["action"]), np.array(motion.targets)
    low, high = shown.min(0), shown.max(0)
    moved = float(np.ptp(motion.poses, axis=0).max())
    assert len(targets) > 10 and moved > 5, f"the arm moved by {moved} in {len(targets)} steps"
    outside = (np.maximum(low - targets, targets - high).clip(0) / (high - low)).max()
    return parity(case, outside, 0.5, steps=len(targets), moved=round(moved, 1))


@contextmanager
def policy_server(trained: rig.Trained) -> Iterator[list[str]]:
    """Runs `lerobot-policy-server` on loopback, and yields the flags that have a rollout use it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    endpoint = f"tcp/127.0.0.1:{port}"

    def feature(name: str) -> dict[str, Any]:
        recorded = trained.dataset.features[name]
        is_camera = recorded["dtype"] == "video"
        kind = (
            dict(kind="rgb", dtype="uint8") if is_camera else dict(dtype="float32", names=recorded["names"])
        )
        return dict(name=name, shape=recorded["shape"], semantics="rig", **kind)

    settings = {
        "deployment": "awr",
        "semantics": "rig",
        "model": {"repo_or_path": str(trained.policy), "device": "cpu"},
        "execution": {"action_fps": SLOW_FPS},
        "zenoh": {"listen_endpoints": [endpoint]},
        "features": [feature(name) for name in trained.dataset.features if name.startswith("observation.")],
        "action_feature": feature("action"),
    }
    (file := rig.FOLDER / "server.json").write_text(json.dumps(settings))
    command = [Path(sys.executable).with_name("lerobot-policy-server"), f"--config_path={file}"]
    with subprocess.Popen(command, stdout=sys.stderr) as server:
        try:
            while not is_listening(port):
                assert server.poll() is None, "lerobot-policy-server did not start"
                time.sleep(0.5)
            client = {"type": "remote", "endpoint": endpoint, "deployment": "awr", "semantics": "rig"}
            yield [f"--inference.{name}={value}" for name, value in client.items()]
        finally:
            server.terminate()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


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
    yield roll_out("rollout", [*flags, "--device=cpu"])
    flags += [f"--fps={SLOW_FPS}", "--inference.max_observation_age_s=30"]
    yield roll_out("rollout-rtc", [*flags, "--device=cpu", "--inference.type=rtc"])
    with policy_server(trained) as remote:
        robot = [flag for flag in flags if not flag.startswith("--policy.")]
        yield roll_out("rollout-remote", [*robot, *remote])
