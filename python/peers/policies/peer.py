"""What the checks ask of each of LeRobot's policies."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from peers.policies.robot import TASKS, Batch, Robot


def relative_error(ours: Any, theirs: Tensor) -> float:
    theirs = theirs.detach().flatten().double()
    return float((torch.as_tensor(ours).flatten().double() - theirs).norm() / theirs.norm())


@dataclass
class Peer(ABC):
    """One of LeRobot's policies with its processors, beside the settings that make ours the same."""

    robot: Robot
    settings: dict[str, Any]
    policy: Any
    preprocess: Any
    postprocess: Any

    @abstractmethod
    def encode(self, images: dict[str, Tensor]) -> list[Tensor]:
        """Each camera's features."""

    @abstractmethod
    def loss(self, batch: Batch, noise: Tensor, time: Tensor) -> Tensor: ...

    def vlm(self) -> str | None:
        return None

    def save(self, folder: Path) -> Path:
        for part in (self.policy, self.preprocess, self.postprocess):
            part.save_pretrained(folder)
        return folder

    @torch.no_grad()
    def features(self) -> Tensor:
        return torch.stack(self.encode(self.robot.images), dim=1)

    def task_tokens(self) -> list[list[int]]:
        """Each task as LeRobot's pipeline tokenizes it, without the padding."""
        rows = [episode.start for episode in self.robot.episodes[: len(TASKS)]]
        batch = self.preprocess(self.robot.observations(rows))
        tokens, kept = batch["observation.language.tokens"], batch["observation.language.attention_mask"]
        return [row[mask.bool()].tolist() for row, mask in zip(tokens, kept, strict=True)]

    def act(self, rows: list[int], noise: Tensor) -> Tensor:
        batch = self.preprocess(self.robot.observations(rows))
        return self.postprocess(self.policy.predict_action_chunk(batch, noise=noise))

    def train_ours(
        self, folder: Path, init: Path | None = None, features: Tensor | None = None, **job: Any
    ) -> dict[str, Any]:
        policy = {"type": self.policy.name, **self.settings}
        start = {"vlm": self.vlm(), "init": init}
        features = self.features() if features is None else features
        return self.robot.train(folder, features, self.task_tokens(), policy=policy, start=start, **job)


def unpack(draw: dict[str, Any], chunk_size: int) -> tuple[list[int], Tensor, Tensor]:
    """The rows, noise and flow times of one of our steps."""
    rows = draw["rows"]
    return rows, torch.tensor(draw["noise"]).view(len(rows), chunk_size, -1), torch.tensor(draw["times"])
