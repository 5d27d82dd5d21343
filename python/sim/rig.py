"""A simulated SO-101 behind LeRobot's robot interface, a dataset recorded on it, and `awr run` on that."""

import json
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gymnasium
import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.robots.so_follower import SOFollower
from lerobot.utils.feature_utils import build_dataset_frame, hw_to_dataset_features
from so101_nexus.config import PickAndPlaceConfig
from so101_nexus.lerobot_adapter import SimCameraConfig, SimSOFollower, SimSOFollowerConfig
from so101_nexus.lerobot_adapter.synthetic_calibration import write_synthetic_calibration
from so101_nexus.mujoco.pick_and_place import PickAndPlaceEnv
from so101_nexus.observations import JointPositions, OverheadCamera, WristCamera

from harness.binaries import execute
from sim.camera import coarsen_meshes

FPS = 10
EPISODES, FRAMES = 8, 14
# The shell, and then YAML, would each mangle this if it were not quoted for them.
TASK = 'Don\'t touch the $cube: wave at "arm" #2'
# Of different shapes, neither square, and out of alphabetical order.
CAMERAS: dict[str, dict[str, Any]] = {
    "wrist": {"source": "wrist_camera", "width": 160, "height": 90, "fps": FPS},
    "front": {"source": "overhead_camera", "width": 72, "height": 96, "fps": FPS},
}
# Long enough to learn, or `awr train` prints no command.
TRAINING = ["--config", "demo", "--policy", "smolvla", "--steps", 300, "--batch-size", 8]
ENVIRONMENT = "AwrRig-v0"
HOME = tempfile.TemporaryDirectory(prefix="awr rig ")
FOLDER = Path(HOME.name)


class Scene(PickAndPlaceEnv):
    def __init__(self, **options: Any) -> None:
        wrist, front = ({side: camera[side] for side in ("width", "height")} for camera in CAMERAS.values())
        observations = [JointPositions(), WristCamera(**wrist), OverheadCamera(**front)]
        super().__init__(PickAndPlaceConfig(observations=observations), **options)

    def _setup_camera_renderers(self) -> None:
        coarsen_meshes(self.model)
        self.model.light_castshadow[:] = self.model.mat_reflectance[:] = 0
        super()._setup_camera_renderers()


gymnasium.register(ENVIRONMENT, lambda **options: Scene(**options), disable_env_checker=True)
write_synthetic_calibration(FOLDER, "rig")


def robot_flags(cameras: dict[str, dict[str, Any]] = CAMERAS) -> list[str]:
    typed = {name: {"type": "sim", **camera} for name, camera in cameras.items()}
    return [
        "--robot.type=sim_so_follower",
        f"--robot.env_id={ENVIRONMENT}",
        f"--robot.calibration_dir={FOLDER}",
        "--robot.id=rig",
        "--robot.seed=0",
        f"--robot.cameras={json.dumps(typed)}",
    ]


def record(folder: Path, use_degrees: bool, episodes: int) -> LeRobotDataset:
    """Swings every joint from rest, in the way that `lerobot-record` writes a dataset."""
    cameras = {name: SimCameraConfig(**camera) for name, camera in CAMERAS.items()}
    config = SimSOFollowerConfig(
        id="rig", calibration_dir=FOLDER, env_id=ENVIRONMENT, cameras=cameras, use_degrees=use_degrees
    )
    with SimSOFollower(config) as robot:
        features = hw_to_dataset_features(robot.action_features, "action")
        features |= hw_to_dataset_features(robot.observation_features, "observation")
        # It stands in for a physical arm, and is recorded under that name.
        dataset = LeRobotDataset.create(
            "local/rig", FPS, features, root=folder, robot_type=SOFollower.name, streaming_encoding=True
        )
        for episode in range(episodes):
            robot.reset(seed=episode)
            rest = robot.get_observation()
            for frame in range(FRAMES):
                swing = (15 + episode) * np.sin(np.pi * frame / (FRAMES + 2 * episode))
                action = {
                    joint: rest[joint] - np.sign(rest[joint] - 50) * swing for joint in robot.action_features
                }
                row = build_dataset_frame(features, robot.get_observation(), "observation")
                dataset.add_frame({**row, **build_dataset_frame(features, action, "action"), "task": TASK})
                robot.send_action(action)
            dataset.save_episode()
    dataset.finalize()
    return LeRobotDataset("local/rig", root=folder, video_backend="pyav")


@dataclass
class Trained:
    dataset: LeRobotDataset
    run: Path
    printed: str

    @property
    def policy(self) -> Path:
        return self.run / "policies/bc"


@cache
def trained() -> Trained:
    """The joints are in -100..100, so that LeRobot's default of degrees is wrong for them."""
    dataset, run = record(FOLDER / "dataset", False, EPISODES), FOLDER / "run"
    finished = execute("awr", "run", dataset.root, "--out", run, *TRAINING, "--arms", "bc,calibrated")
    return Trained(dataset, run, finished.stdout)


def command(main: Callable[[], object], flags: list[str]) -> None:
    """Runs a command-line program in this process, where the simulator can be watched."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with patch.object(sys, "argv", [main.__module__, *flags]):
            main()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@dataclass
class Motion:
    """Per step, in the robot's units."""

    poses: list[np.ndarray]
    targets: list[np.ndarray]
    # For each observation, the steps taken before it.
    observed: list[int]
    # Whether the motors would have been left without torque; None if the arm was never connected.
    released: bool | None = None


@contextmanager
def watching() -> Iterator[Motion]:
    motion, send, disconnect = Motion([], [], []), SimSOFollower.send_action, SimSOFollower.disconnect
    observe = SimSOFollower.get_observation

    def watched_observe(robot: SimSOFollower) -> Any:
        motion.observed.append(len(motion.targets))
        return observe(robot)

    def watched_send(robot: SimSOFollower, action: dict[str, float]) -> Any:
        pose = robot._read_present_motor_values(robot._require_gripper_limits())
        motion.poses.append(np.array(list(pose.values())))
        motion.targets.append(np.array([float(action[joint]) for joint in robot.action_features]))
        return send(robot, action)

    def watched_disconnect(robot: SimSOFollower) -> None:
        motion.released = robot.config.disable_torque_on_disconnect
        disconnect(robot)

    with patch.multiple(
        SimSOFollower,
        get_observation=watched_observe,
        send_action=watched_send,
        disconnect=watched_disconnect,
    ):
        yield motion
