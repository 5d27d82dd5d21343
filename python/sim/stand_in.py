"""`lerobot-rollout`, with the simulator in place of an SO-101's motors and cameras.

usage: python -m sim.stand_in SCENE START [lerobot-rollout's options]

Camera 0 is the front one, and 1 the wrist's. It prints what happened, as JSON.
"""

import json
import sys
import time
from typing import Any
from unittest.mock import patch

import numpy as np
from lerobot.robots.so_follower import SOFollower
from lerobot.scripts import lerobot_rollout

from sim import camera
from sim.scenes import SCENES
from sim.world import Place


def main() -> None:
    scene, start, *options = sys.argv[1:]
    world = Place(SCENES[scene])
    world.reset(int(start))
    lens, keys = camera.Camera(world), [camera.KEY, camera.WRIST_KEY]
    if lens.clutter:
        lens.nudge(int(start))
    times, successes, targets = list[float](), [], [np.degrees(world.joints())]
    frames: dict[str, np.ndarray] = {}

    def observe(robot: SOFollower) -> dict[str, Any]:
        joints = dict(zip(robot.action_features, np.degrees(world.joints()).tolist(), strict=True))
        for name, config in robot.config.cameras.items():
            # Rendering both every frame would use up the frame, which real cameras do not.
            if name not in frames or len(times) % 2 == config.index_or_path:
                frames[name] = lens.frame(keys[config.index_or_path])
        return joints | frames

    def send(robot: SOFollower, action: dict[str, float]) -> dict[str, float]:
        times.append(time.perf_counter())
        targets.append(np.array([action[joint] for joint in robot.action_features]))
        world.step(np.radians(targets[-1]))
        successes.append(world.success())
        return action

    hardware: dict[str, Any] = {
        "connect": lambda *_: None,
        "disconnect": lambda *_: None,
        "is_connected": True,
    }
    error = ""
    with (
        patch.multiple(SOFollower, get_observation=observe, send_action=send, **hardware),
        patch.object(sys, "argv", ["lerobot-rollout", *options, "--return_to_initial_position=false"]),
    ):
        try:
            lerobot_rollout.main()
        except Exception as stop:
            error = str(stop)
    lens.close()
    step = float(np.abs(np.diff(targets, axis=0)).max(initial=0))
    print(json.dumps({"success": any(successes), "times": times, "longest_step": step, "error": error}))


if __name__ == "__main__":
    main()
