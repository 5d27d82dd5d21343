"""One small robot dataset in the two forms that our trainer and LeRobot's policies take."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lerobot.configs import FeatureType, PolicyFeature
from torch import Tensor

from harness.binaries import execute

STATE = "observation.state"
JOINTS = 6
TASKS = ["Wave", "Put the red cube on the plate, then go home"]
# Of different shapes, neither square, and out of alphabetical order.
CAMERAS = {"observation.images.wrist": (3, 72, 128), "observation.images.front": (3, 160, 120)}

Batch = dict[str, Any]


def array2(rows: Tensor) -> dict[str, Any]:
    """As our `Array2` is serialised."""
    return {"width": rows.shape[1], "values": rows.flatten().tolist()}


@dataclass
class Robot:
    """Episodes of smooth motion in degrees. They take turns at the tasks; frames cycle through the images."""

    episodes: list[range]
    state: Tensor
    action: Tensor
    images: dict[str, Tensor]

    @staticmethod
    def make(lengths: list[int], images: int, cameras: dict[str, tuple[int, int, int]] = CAMERAS) -> "Robot":
        rng = torch.Generator().manual_seed(0)
        ends = torch.tensor(lengths).cumsum(0).tolist()
        phase = torch.arange(ends[-1] + 1.0)[:, None] * (0.1 + 0.3 * torch.rand(JOINTS, generator=rng))
        path = 40 * phase.sin() + 30 * torch.randn(JOINTS, generator=rng)
        return Robot(
            [range(end - length, end) for end, length in zip(ends, lengths, strict=True)],
            path[:-1],
            path[1:],
            {name: torch.rand(images, *shape, generator=rng) for name, shape in cameras.items()},
        )

    def episode(self, row: int) -> int:
        return next(i for i, rows in enumerate(self.episodes) if row in rows)

    def stats(self) -> dict[str, dict[str, Tensor]]:
        tables = {STATE: self.state, "action": self.action}
        return {name: {"mean": x.mean(0), "std": x.std(0, correction=0)} for name, x in tables.items()}

    def declared(self) -> dict[str, Any]:
        """The fields of a LeRobot config that describe the robot."""
        images = {
            name: PolicyFeature(FeatureType.VISUAL, tuple(x.shape[1:])) for name, x in self.images.items()
        }
        return {
            "input_features": {STATE: PolicyFeature(FeatureType.STATE, (JOINTS,)), **images},
            "output_features": {"action": PolicyFeature(FeatureType.ACTION, (JOINTS,))},
            "device": "cpu",
        }

    def observations(self, rows: list[int]) -> Batch:
        return {
            STATE: self.state[rows],
            "task": [TASKS[self.episode(row) % len(TASKS)] for row in rows],
            **{name: x[[row % len(x) for row in rows]] for name, x in self.images.items()},
        }

    def batch(self, rows: list[int], chunk_size: int) -> Batch:
        """As LeRobot's dataset gives it: past an episode's end the last action repeats, and is marked."""
        steps = torch.tensor(rows)[:, None] + torch.arange(chunk_size)
        last = torch.tensor([self.episodes[self.episode(row)][-1] for row in rows])[:, None]
        chunks = {"action": self.action[steps.minimum(last)], "action_is_pad": steps > last}
        return self.observations(rows) | chunks

    def train(self, folder: Path, features: Tensor, tokens: list[list[int]], **job: Any) -> dict[str, Any]:
        """Runs our trainer and gives its report. `features` is [images, cameras, tokens, width]."""
        features.detach().float().contiguous().numpy().tofile(folder / "features")
        frames = range(len(self.state))
        whole = {
            "precision": "f32",
            "arms": [{"name": "bc", "weights": [1 for _ in frames]}],
            "state": array2(self.state),
            "action": array2(self.action),
            "episodes": [{"start": rows.start, "end": rows.stop} for rows in self.episodes],
            "held_out": [],
            "tasks": tokens,
            "task_of_frame": [self.episode(row) % len(TASKS) for row in frames],
            "cameras": [
                {"name": k, "height": x.shape[2], "width": x.shape[3]} for k, x in self.images.items()
            ],
            "features": folder / "features",
            "tokens": features.shape[2],
            "width": features.shape[3],
        }
        (folder / "job.json").write_text(json.dumps(whole | job, default=str))
        finished = execute("train", folder / "job.json")
        return {**json.loads(finished.stdout), "peak_mb": finished.peak_mb}
