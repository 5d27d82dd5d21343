"""pi0 against LeRobot's, on small random weights, from checkpoints of LeRobot 0.7 and 0.6."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.results import Result
from peers.policies.agreement import from_lerobot, to_lerobot
from peers.policies.pi0 import SMALL, Pi0, Pi0OfLeRobot06, small_sizes
from peers.policies.robot import Robot


def run() -> Iterator[Result]:
    robot, expert_only = Robot.make([3, 11], images=2), SMALL | {"train_expert_only": True}
    with small_sizes(), tempfile.TemporaryDirectory() as folder:
        tokenizer, frozen = Path(folder), ("embed_tokens", "multi_modal_projector")
        yield from from_lerobot("pi0-expert", Pi0(robot, expert_only, tokenizer))
        yield from from_lerobot("pi0-full", Pi0(robot, SMALL, tokenizer), frozen)
        yield from from_lerobot("pi0-from-0.6", Pi0OfLeRobot06(robot, expert_only, tokenizer))
        for case, kind in [("pi0-lora", Pi0), ("pi0-from-0.6-lora", Pi0OfLeRobot06)]:
            peer = kind(Robot.make([20, 30], images=2), SMALL, tokenizer)
            peer.settings |= {"lora_rank": 4, "optimizer_lr": 3e-3}
            yield from to_lerobot(case, peer, init=True, steps=100)
