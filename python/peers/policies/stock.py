"""A checkpoint as stock LeRobot loads and runs it, through its saved processors."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.policies.utils import prepare_observation_for_inference
from safetensors.torch import load_model


class Stock:
    def __init__(self, folder: Path, f32: bool) -> None:
        """Left alone, LeRobot builds most of SmolVLA in bf16, which rounds the weights as they are loaded."""
        self.config = config = PreTrainedConfig.from_pretrained(folder)
        config.device = "cpu"
        self.policy = get_policy_class(config.type).from_pretrained(folder, config=config, strict=True)
        if f32:
            # LeRobot's pi0 only prints what is wrong with a checkpoint, whereas this raises.
            load_model(self.policy.float(), folder / "model.safetensors")
        self.preprocess, self.postprocess = make_pre_post_processors(config, pretrained_path=str(folder))

    def noise(self, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal((self.config.chunk_size, self.config.max_action_dim), dtype=np.float32)

    def infer(self, request: dict[str, Any]) -> np.ndarray:
        """The actions for what `awr serve` would be sent, noise included."""
        observation = {key: request[key] for key in self.config.input_features}
        batch = prepare_observation_for_inference(observation, torch.device("cpu"), request["prompt"])
        noise = torch.from_numpy(request["noise"])[None]
        chunk = self.policy.predict_action_chunk(self.preprocess(batch), noise=noise)
        return self.postprocess(chunk)[0].float().numpy()
