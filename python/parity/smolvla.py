"""SmolVLA against LeRobot's, on the first layers of the real SmolVLM2-256M."""

from collections.abc import Iterator

from harness.results import Result
from peers.policies.agreement import from_lerobot, to_lerobot
from peers.policies.robot import Robot
from peers.policies.smolvla import TINY, SmolVla


def run() -> Iterator[Result]:
    # Two tasks of different lengths, and chunks of one to ten valid steps.
    robot = Robot.make([3, 11], images=2)
    peer = SmolVla(robot, TINY | {"num_vlm_layers": 4})
    yield from from_lerobot("smolvla", peer)
    yield from from_lerobot("smolvla-card-code", peer, device="rehearsal:2")
    yield from from_lerobot("smolvla-self-attention", SmolVla(robot, TINY | {"attention_mode": "self_attn"}))
    peer = SmolVla(Robot.make([20, 30], images=2), TINY | {"optimizer_lr": 1e-3})
    yield from to_lerobot("smolvla", peer, init=False, steps=100)
