"""Hands LeRobot's observations to awr's controller, which does all the work."""

import json
from pathlib import Path
from typing import Any, NoReturn, Self

import torch
from lerobot.policies import PreTrainedPolicy
from lerobot.utils.constants import OBS_ENV_STATE, OBS_STATE

from awr_native import rust
from lerobot_policy_awr.configuration_compact import TRAINING, CompactConfig

# For a policy that does not record its rate. At a lower one, the speed limit is only stricter.
USUAL_FPS = 30


class CompactPolicy(PreTrainedPolicy):
    config_class = CompactConfig
    name = "compact"

    def __init__(self, config: CompactConfig, path: str | Path | None = None, **_: Any) -> None:
        super().__init__(config)
        if not (path := path or config.pretrained_path):
            raise NotImplementedError(TRAINING)
        self.policy = rust.Policy(str(path))
        for key, stored in json.loads(self.policy.settings()).items():
            if key != "n_action_steps" and getattr(config, key) != stored:
                raise ValueError(f"--policy.{key} is {getattr(config, key)}; this policy needs {stored}")
        self.attempts = 0
        self.reset()

    @classmethod
    def from_pretrained(
        cls, pretrained_name_or_path: str | Path, *, config: CompactConfig | None = None, **options: Any
    ) -> Self:
        config = config or CompactConfig.from_pretrained(pretrained_name_or_path, **options)
        revision = options.get("revision")
        return cls(config, f"{pretrained_name_or_path}@{revision}" if revision else pretrained_name_or_path)

    def reset(self) -> None:
        config, self.attempts = self.config, self.attempts + 1
        # Each attempt gets noise of its own.
        seed = config.seed + (self.attempts << 32)
        self.controller = self.policy.controller(
            config.n_action_steps, config.fps or USUAL_FPS, config.max_speed, seed
        )

    def drop_queued_actions(self) -> None:
        self.controller.replan()

    def observation(self, batch: dict[str, Any]) -> "rust.Observation":
        if missing := [key for key in self.config.input_features if key not in batch]:
            raise ValueError(f"the policy needs {', '.join(missing)}, which the robot does not give")
        if len(batch[OBS_STATE]) != 1:
            raise ValueError(f"compact drives one robot at a time, not {len(batch[OBS_STATE])}")
        frames = [(batch[key][0] * 255).round_().byte() for key in self.config.image_features]
        images = [(it.shape[1], it.shape[2], it.permute(1, 2, 0).cpu().numpy().tobytes()) for it in frames]
        environment = batch[OBS_ENV_STATE][0].tolist() if self.config.env_state_feature else []
        task = batch.get("task") or ""
        return batch[OBS_STATE][0].tolist(), environment, images, task if isinstance(task, str) else task[0]

    def select_action(self, batch: dict[str, Any], **_: Any) -> torch.Tensor:
        return torch.tensor([self.controller.step(lambda: self.observation(batch))])

    def predict_action_chunk(self, batch: dict[str, Any], **_: Any) -> torch.Tensor:
        return torch.tensor([self.controller.chunk(self.observation(batch))])

    def forward(self, batch: dict[str, Any]) -> NoReturn:
        raise NotImplementedError(TRAINING)

    def get_optim_params(self) -> NoReturn:
        raise NotImplementedError(TRAINING)
