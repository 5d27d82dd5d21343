"""LeRobot parses the command that awr prints for each kind of robot, and has the joints that awr expects.

A test of `awr-run` holds awr to the commands in the file that is read here.
"""

import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from unittest.mock import patch

from lerobot.configs import parser
from lerobot.policies.smolvla.configuration_smolvla import SmolVLAConfig
from lerobot.robots import make_robot_from_config
from lerobot.robots.lekiwi import lekiwi_client
from lerobot.rollout import RolloutConfig

# Importing it registers the robots.
from lerobot.scripts import lerobot_rollout  # noqa: F401

from harness.binaries import ROOT
from harness.results import Result, parity
from sim import rig

ARM = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
VARIABLES = {
    "ROBOT_ID": "mine",
    "ROBOT_PORT": "no port",
    "ROBOT_LEFT_PORT": "no left port",
    "ROBOT_RIGHT_PORT": "no right port",
    "ROBOT_IP": "127.0.0.1",
    "USE_DEGREES": "true",
    "CAMERA_1_WRIST": "2",
    "CAMERA_2_TOP": "0",
}


@dataclass
class Expected:
    kind: str
    # Per arm. A LeKiwi's are set on the robot.
    use_degrees: list[bool]
    prefixes: tuple[str, ...] = ("",)
    base: tuple[str, ...] = ()


ROBOTS = [
    Expected("SOFollower", [True]),
    Expected("SOFollower", [False]),
    Expected("KochFollower", [False]),
    Expected("OmxFollower", [True]),
    Expected("BiSOFollower", [False, False], ("left_", "right_")),
    Expected("LeKiwiClient", [], ("arm_",), ("x.vel", "y.vel", "theta.vel")),
]


def parsed(command: str, policy: str) -> RolloutConfig:
    script = f"printf '%s\\n' {command.replace('policies/bc', policy)}"
    flags = subprocess.check_output(["sh", "-c", script], env=os.environ | VARIABLES, text=True).splitlines()
    configs = []

    @parser.wrap()
    def keep(config: RolloutConfig) -> None:
        configs.append(config)

    rig.command(keep, [*flags, f"--robot.calibration_dir={policy}"])
    return configs[0]


def faults(config: RolloutConfig, expected: Expected) -> int:
    """The robot is built, and never connected."""
    # Only connecting needs ZeroMQ.
    with patch.object(lekiwi_client, "require_package"), patch.object(lekiwi_client, "zmq", create=True):
        robot = make_robot_from_config(config.robot)
    arms = [getattr(config.robot, f"{side}arm_config", config.robot) for side in expected.prefixes]
    joints = [f"{prefix}{joint}.pos" for prefix in expected.prefixes for joint in ARM] + [*expected.base]
    cameras = {"wrist": (480, 640, 3), "top": (360, 640, 3)}
    return [
        type(robot).__name__ == expected.kind,
        (config.task, config.fps, config.duration) == ("Say no: #1", 30, 20),
        [arm.use_degrees for arm in arms if hasattr(arm, "use_degrees")] == expected.use_degrees,
        list(robot.action_features) == joints,
        list(robot.observation_features.items()) == [*dict.fromkeys(joints, float).items(), *cameras.items()],
    ].count(False)


def run() -> Iterator[Result]:
    text = (ROOT / "tests/data/rollout-commands.txt").read_text()
    commands = re.findall(r"^  lerobot-rollout ((?:.*\\\n)*.*)", text, re.MULTILINE)
    with TemporaryDirectory() as policy:
        SmolVLAConfig(device="cpu").save_pretrained(policy)
        wrong = sum(faults(parsed(it, policy), robot) for it, robot in zip(commands, ROBOTS, strict=True))
    yield parity("robots", wrong, 0, robots=len(ROBOTS))
