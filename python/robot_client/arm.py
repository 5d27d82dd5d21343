"""Moves the arm through the chunks that the server gives, within a speed limit."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from lerobot.robots import Robot, RobotConfig

from robot_client.server import Server, Stop

IMAGES = "observation.images."
STATE = "observation.state"
PROMPT = "prompt"
# A reply may take this many times as long as the last before the arm has to wait for it.
LATENCY_MARGIN = 1.5


@dataclass
class Options:
    robot: RobotConfig
    # What the arm should do, in the dataset's words.
    task: str
    # The dataset's frame rate. At any other, the arm moves at the wrong speed.
    fps: float
    # The address that `awr serve` prints.
    server: str = "ws://127.0.0.1:8000"
    # Seconds of motion, after which the arm goes back to where it began.
    duration: float = 30.0
    # The furthest that a joint's target moves in a second, in the robot's units.
    max_speed: float = 120.0
    # Seconds to wait for a reply. After that, the scene may no longer be what the policy saw.
    deadline: float = 2.0


class Arm:
    def __init__(self, robot: Robot, options: Options) -> None:
        self.robot, self.options = robot, options
        self.joints = list(robot.action_features)
        self.cameras = {
            IMAGES + name: shape
            for name, shape in robot.observation_features.items()
            if isinstance(shape, tuple)
        }
        self.target: np.ndarray = np.zeros(len(self.joints))

    def check(self, metadata: dict[str, Any]) -> None:
        """Whether this policy fits this robot, before a motor is powered."""
        if not {"inputs", "actions", "n_action_steps"} <= set(metadata):
            raise Stop(f"{self.options.server} is not `awr serve`")
        has = {STATE: (len(self.joints),), PROMPT: (), **self.cameras}
        for key, shape in metadata["inputs"].items():
            if key not in has:
                raise Stop(f"the policy needs {key}, and the robot gives only {', '.join(has)}")
            if list(has[key]) != shape:
                raise Stop(f"the policy learned from {key} of shape {shape}; the robot's is {list(has[key])}")
        if metadata["actions"][1] != len(self.joints):
            raise Stop(f"the policy moves {metadata['actions'][1]} joints; the robot has {len(self.joints)}")

    def observe(self) -> dict[str, Any]:
        seen = self.robot.get_observation()
        state = np.array([seen[joint] for joint in self.joints], dtype=np.float32)
        images = {key: seen[key.removeprefix(IMAGES)] for key in self.cameras}
        return {STATE: state, PROMPT: self.options.task, **images}

    def step(self, goal: np.ndarray) -> None:
        """The limit counts from the last target. Counted from the measured pose, it would also cap the
        gap that gives these motors their force, and the gripper would drop what it holds."""
        reach = self.options.max_speed / self.options.fps
        self.target = np.clip(goal, self.target - reach, self.target + reach)
        sent = time.monotonic()
        self.robot.send_action(dict(zip(self.joints, self.target.tolist(), strict=True)))
        # As in a recording, the next observation comes a whole period after this action.
        time.sleep(max(0.0, sent + 1 / self.options.fps - time.monotonic()))

    def goals(self, server: Server) -> Iterator[np.ndarray]:
        """Asks for each chunk `lead` steps before the last one ends, and skips the `lead` steps of it that
        have passed by then. The arm waits only for a reply that takes longer than those steps.
        Where the last chunk had steps to spare, the new one fades in from them."""
        (horizon, _), executed = server.metadata["actions"], server.metadata["n_action_steps"]
        lead, reply = 0, server.request(self.observe(), self.options.deadline)
        spare = np.empty((0, len(self.joints)))
        while True:
            steps = reply.result()[lead:].copy()
            fade = min(len(spare), len(steps), horizon // 4)
            share = np.arange(1, fade + 1)[:, None] / (fade + 1)
            steps[:fade] = spare[:fade] + share * (steps[:fade] - spare[:fade])
            chunk, spare = steps[:executed], steps[executed:]
            lead = min(
                math.ceil(LATENCY_MARGIN * server.latency * self.options.fps), len(chunk), horizon // 2
            )
            yield from chunk[: len(chunk) - lead]
            reply = server.request(self.observe(), self.options.deadline)
            yield from chunk[len(chunk) - lead :]

    def attempt(self, server: Server) -> None:
        self.target = start = self.observe()[STATE].astype(float)
        goals = self.goals(server)
        for _ in range(math.ceil(self.options.duration * self.options.fps)):
            self.step(next(goals))
        # All joints arrive together, at half the limit.
        seconds = 2 * np.abs(start - self.target).max() / self.options.max_speed
        for goal in np.linspace(self.target, start, math.ceil(seconds * self.options.fps) + 1)[1:]:
            self.step(goal)
