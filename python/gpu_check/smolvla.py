"""A SmolVLA training step in plain PyTorch, for a machine without LeRobot.

It has SmolVLA's layers and sizes. Its expert attends to itself in every layer, where SmolVLA's does in half.
"""

import copy
from pathlib import Path
from typing import Any

import torch
import transformers as tf

from peers.vlm import stand_in
from peers.vlm.random_qwen import TEXT

SPECIAL = ["<fake_token_around_image>", "<global-img>", "<image>"]
VISION = "hidden_size intermediate_size num_hidden_layers num_attention_heads image_size patch_size"
CAMERAS, WORDS, CHUNK, JOINTS = 2, 12, 50, 32


def make(small: bool, folder: Path, device: str) -> Any:
    """SmolVLM2-500M's shapes, or far smaller ones, saved in `folder` for awr."""
    sizes = (
        ((416, 64, 96, 2, 4, 2, 16), (32, 48, 1, 2, 128, 16))
        if small
        else ((49280, 960, 2560, 32, 15, 5, 64), (768, 3072, 12, 12, 512, 16))
    )
    config = tf.SmolVLMConfig(
        text_config=dict(
            zip([*TEXT.split(), "head_dim"], sizes[0], strict=True),
            model_type="llama",
            max_position_embeddings=8192,
        ),
        vision_config=dict(zip(VISION.split(), sizes[1], strict=True)),
        scale_factor=4,
        pad_token_id=0,
        tie_word_embeddings=False,
    )
    return stand_in.make(config, SPECIAL, folder, device)


class Step:
    def __init__(self, vlm: Any, batch_size: int) -> None:
        self.vlm, self.batch_size = vlm.model.requires_grad_(False), batch_size
        text = self.vlm.text_model
        text.layers = text.layers[:16]
        config = copy.deepcopy(text.config)
        config.hidden_size, config.num_hidden_layers = text.config.hidden_size * 3 // 4, len(text.layers)
        config.intermediate_size, config.vocab_size = -(-config.hidden_size * 8 // 3 // 256) * 256, 3
        parts = dict(
            expert=tf.LlamaModel(config),
            state=torch.nn.Linear(JOINTS, text.config.hidden_size),
            actions_in=torch.nn.Linear(JOINTS, config.hidden_size),
            actions_out=torch.nn.Linear(config.hidden_size, JOINTS),
        )
        self.trained = torch.nn.ModuleDict(parts).to(vlm.device, torch.bfloat16)
        self.optimizer = torch.optim.AdamW(self.trained.parameters(), 1e-4, fused=True)

    def __call__(self) -> float:
        def noise(*shape: int) -> torch.Tensor:
            return torch.randn(self.batch_size, *shape, dtype=torch.bfloat16, device=self.vlm.device)

        side, text, parts = self.vlm.config.vision_config.image_size, self.vlm.text_model, self.trained
        with torch.no_grad():
            seen = [
                self.vlm.connector(self.vlm.vision_model(noise(3, side, side))[0]) for _ in range(CAMERAS)
            ]
        prefix = torch.cat([*seen, noise(WORDS, text.config.hidden_size), parts.state(noise(1, JOINTS))], 1)
        cache = text(inputs_embeds=prefix, past_key_values=tf.DynamicCache(), use_cache=True).past_key_values
        hidden = parts.expert(inputs_embeds=parts.actions_in(noise(CHUNK, JOINTS)), past_key_values=cache)[0]
        loss = torch.nn.functional.mse_loss(parts.actions_out(hidden), noise(CHUNK, JOINTS))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parts.parameters(), 10)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()
