"""Trains LeRobot's ACT on a simulated dataset for a given time, and rolls it out as our policies are.

Its defaults are meant for hours on a GPU. Here it gets our picture size and chunk, frames that are
already decoded, half the width, and a higher learning rate that falls with the time left.
"""

import argparse
import json
import math
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow.parquet as pq
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from PIL import Image

from peers.policies.resnet import resnet18
from sim import camera
from sim.rollout import FIRST_START, attempt
from sim.runs import dataset_folder
from sim.scenes import SCENES
from sim.study import summarise, task_of
from sim.world import WORLDS

STATE, CAMERAS = "observation.state", [camera.KEY, camera.WRIST_KEY]
SIDE, BATCH, RATE = 128, 8, 3e-4
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def shrunk(frame: np.ndarray) -> torch.Tensor:
    return torch.tensor(np.array(Image.fromarray(frame).resize((SIDE, SIDE), Image.Resampling.BILINEAR)))


class Act:
    """It answers as openpi's client does."""

    def __init__(self, dataset: Path, fps: int) -> None:
        rows = pq.read_table(dataset / "data")
        self.state, self.action = (torch.tensor(np.stack(rows[key].to_numpy())) for key in (STATE, "action"))
        episodes = torch.tensor(rows["episode_index"].to_numpy())
        self.ends = torch.searchsorted(episodes, episodes, right=True)
        self.frames = {}
        for key in CAMERAS:
            videos = (
                av.open(file).decode(video=0) for file in sorted((dataset / "videos" / key).rglob("*.mp4"))
            )
            self.frames[key] = torch.stack(
                [shrunk(it.to_ndarray(format="rgb24")) for all in videos for it in all]
            )
        self.mean, self.deviation = self.action.mean(0), self.action.std(0).clamp(min=1)
        inputs = {key: PolicyFeature(FeatureType.VISUAL, (3, SIDE, SIDE)) for key in CAMERAS}
        config = ACTConfig(
            input_features=inputs | {STATE: PolicyFeature(FeatureType.STATE, (6,))},
            output_features={"action": PolicyFeature(FeatureType.ACTION, (6,))},
            chunk_size=fps * 8 // 10,
            n_action_steps=fps * 4 // 10,
            pretrained_backbone_weights=None,
            dim_model=256,
            dim_feedforward=1024,
            device="cpu",
        )
        self.policy = ACTPolicy(config)
        assert not self.policy.model.backbone.load_state_dict(
            resnet18().state_dict(), strict=False
        ).missing_keys

    def observed(self, state: torch.Tensor, frames: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        images = {key: (it.permute(0, 3, 1, 2) / 255 - MEAN) / DEVIATION for key, it in frames.items()}
        return images | {STATE: (state - self.mean) / self.deviation}

    def train(self, seconds: float) -> int:
        """Gives the steps made."""
        head, backbone = self.policy.get_optim_params()
        optimizer = torch.optim.AdamW([head, backbone], weight_decay=1e-4, fused=True)
        steps, start = 0, time.process_time()
        while (done := (time.process_time() - start) / seconds) < 1:
            rate = RATE * min(1, 0.01 + done / 0.03) * (1 + math.cos(math.pi * done)) / 2
            optimizer.param_groups[0]["lr"], optimizer.param_groups[1]["lr"] = rate, rate / 3
            rows = torch.randint(len(self.state), (BATCH,))
            ahead, ends = rows[:, None] + torch.arange(self.policy.config.chunk_size), self.ends[rows, None]
            batch = self.observed(self.state[rows], {key: it[rows] for key, it in self.frames.items()})
            batch["action"] = (self.action[ahead.minimum(ends - 1)] - self.mean) / self.deviation
            self.policy.forward(batch | {"action_is_pad": ahead >= ends})[0].backward()
            torch.nn.utils.clip_grad_norm_(self.policy.parameters(), 10)
            optimizer.step()
            optimizer.zero_grad()
            steps += 1
        return steps

    def get_server_metadata(self) -> dict[str, Any]:
        return {"inputs": [STATE, *CAMERAS], "n_action_steps": self.policy.config.n_action_steps}

    def infer(self, seen: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        batch = self.observed(
            torch.tensor(seen[STATE])[None], {key: shrunk(seen[key])[None] for key in CAMERAS}
        )
        return {"actions": (self.policy.predict_action_chunk(batch)[0] * self.deviation + self.mean).numpy()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/python -m sim.act", description=__doc__)
    parser.add_argument("dataset", type=dataset_folder, help="one with a front and a wrist camera")
    parser.add_argument("--minutes", type=float, required=True, help="of training, summed over the cores")
    parser.add_argument("--scene", choices=SCENES, default="bare")
    parser.add_argument("--rollouts", type=int, default=100)
    args = parser.parse_args()
    torch.manual_seed(0)
    world = WORLDS[task_of(args.dataset, args.scene)](SCENES[args.scene])
    act = Act(args.dataset, world.look.fps)
    steps = act.train(60 * args.minutes)
    with closing(camera.Camera(world)) as lens:
        rollouts = [attempt(world, FIRST_START + start, act, lens) for start in range(args.rollouts)]
    print(json.dumps({"arm": "act", "study": args.dataset.name, "steps": steps, **summarise([rollouts])}))


if __name__ == "__main__":
    main()
