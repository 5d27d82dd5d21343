"""An export of the default SmolVLA against LeRobot, and what bf16 does to actions over all 16 layers."""

from collections.abc import Iterator

from harness.results import Result
from peers.policies.agreement import to_lerobot
from peers.policies.robot import Robot
from peers.policies.smolvla import SmolVla


def run() -> Iterator[Result]:
    yield from to_lerobot(
        "smolvla-full-size", SmolVla(Robot.make([40, 60], images=1), {}), init=False, steps=2
    )
