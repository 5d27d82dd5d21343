"""LeRobot's SmolVLA, from the pretrained SmolVLM2 and a fresh expert."""

from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from lerobot.policies.smolvla.configuration_smolvla import SmolVLAConfig
from lerobot.policies.smolvla.modeling_smolvla import SmolVLAPolicy
from lerobot.policies.smolvla.processor_smolvla import make_smolvla_pre_post_processors
from torch import Tensor

from peers.policies.peer import Peer
from peers.policies.robot import Batch, Robot
from peers.vlm.smolvlm import SMALL as SMALL_VLM

TINY: dict[str, Any] = {
    "vlm_model_name": SMALL_VLM,
    "num_vlm_layers": 2,
    "expert_width_multiplier": 0.25,
    "resize_imgs_with_padding": (128, 128),
    "chunk_size": 10,
    "n_action_steps": 10,
}


class SmolVla(Peer):
    def __init__(self, robot: Robot, settings: dict[str, Any], f32: bool = True) -> None:
        """Left alone, LeRobot keeps most of the model in bf16."""
        torch.manual_seed(0)
        config = SmolVLAConfig(**robot.declared(), **settings, load_vlm_weights=True)
        policy = SmolVLAPolicy(config)
        processors = make_smolvla_pre_post_processors(config, robot.stats())
        super().__init__(robot, settings, policy.float() if f32 else policy, *processors)

    def vlm(self) -> str:
        name, files = self.policy.config.vlm_model_name, ["config.json", "model.safetensors"]
        return name if Path(name).is_dir() else snapshot_download(name, allow_patterns=files)

    def encode(self, images: dict[str, Tensor]) -> list[Tensor]:
        prepared, _ = self.policy.prepare_images(images)
        return [self.policy.model.vlm_with_expert.embed_image(x) for x in prepared]

    def loss(self, batch: Batch, noise: Tensor, time: Tensor) -> Tensor:
        return self.policy(batch, noise=noise, time=time)[0]
