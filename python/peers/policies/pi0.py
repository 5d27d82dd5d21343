"""LeRobot's pi0 with small random weights and a stand-in tokenizer."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from lerobot.policies.pi0 import modeling_pi0
from lerobot.policies.pi0.configuration_pi0 import PI0Config
from lerobot.policies.pi0.processor_pi0 import make_pi0_pre_post_processors
from safetensors.torch import load_file, save_file
from tokenizers.processors import TemplateProcessing
from torch import Tensor

from peers.policies.peer import Peer
from peers.policies.robot import Batch, Robot
from peers.vlm import stand_in

SMALL: dict[str, Any] = {"image_resolution": (56, 56), "chunk_size": 10, "n_action_steps": 10}
TOWER = dict(hidden_size=32, intermediate_size=80, num_hidden_layers=2, num_attention_heads=16)
VOCABULARY = 416
JSON_FILES = ("config.json", "policy_preprocessor.json")


def write_tokenizer(folder: Path) -> None:
    """It opens with a token and cuts from the right, as PaliGemma's does."""
    tokenizer = stand_in.tokenizer([], bos_token="<|im_start|>")
    opener = (tokenizer.bos_token, tokenizer.bos_token_id)
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        f"{opener[0]} $A", special_tokens=[opener]
    )
    tokenizer.save_pretrained(folder)


@contextmanager
def small_sizes() -> Iterator[None]:
    """LeRobot has only the full sizes built in."""
    paligemma, expert = (
        modeling_pi0.PaliGemmaForConditionalGenerationWithPiGemma,
        modeling_pi0.PiGemmaForCausalLM,
    )

    def gemma(variant: str) -> Any:
        width = {"gemma_2b": 48, "gemma_300m": 24}[variant]
        return modeling_pi0.GemmaConfig(
            width, depth=3, mlp_dim=4 * width, num_heads=8, num_kv_heads=1, head_dim=16
        )

    def small_paligemma(config: Any) -> Any:
        config.text_config.vocab_size = VOCABULARY
        config.vision_config.update(TOWER | {"projection_dim": config.text_config.hidden_size})
        return paligemma(config=config)

    def small_expert(config: Any) -> Any:
        config.vocab_size = VOCABULARY
        return expert(config=config)

    with mock.patch.multiple(
        modeling_pi0,
        get_gemma_config=gemma,
        PaliGemmaForConditionalGenerationWithPiGemma=small_paligemma,
        PiGemmaForCausalLM=small_expert,
    ):
        yield


class Pi0(Peer):
    def __init__(self, robot: Robot, settings: dict[str, Any], tokenizer: Path) -> None:
        """Needs `small_sizes`. It writes its tokenizer in that folder."""
        torch.manual_seed(0)
        write_tokenizer(tokenizer)
        config = PI0Config(
            **robot.declared(), **settings, freeze_vision_encoder=True, text_tokenizer_name=str(tokenizer)
        )
        policy = modeling_pi0.PI0Policy(config)
        # As they start, weights are so small that a wrong mask or position would hardly show.
        with torch.no_grad():
            for x in policy.parameters():
                x += torch.randn_like(x) * (x[0].numel() ** -0.5 if x.ndim > 1 else 0.2)
        ours = settings | {"tokenizer_name": str(tokenizer)}
        super().__init__(robot, ours, policy, *make_pi0_pre_post_processors(config, robot.stats()))
        assert self.task_tokens()[0][0] == stand_in.SPECIAL.index("<|im_start|>")

    def encode(self, images: dict[str, Tensor]) -> list[Tensor]:
        prepared, _ = self.policy._preprocess_images(images)
        return [self.policy.model.paligemma_with_expert.embed_image(x) for x in prepared]

    def loss(self, batch: Batch, noise: Tensor, time: Tensor) -> Tensor:
        model = self.policy.model
        with mock.patch.multiple(model, sample_noise=lambda *_: noise, sample_time=lambda *_: time):
            return self.policy(batch)[0]


class Pi0OfLeRobot06(Pi0):
    """Saves as LeRobot 0.6 did: the tower one level deeper, and the tokenizer only named, in a processor."""

    def save(self, folder: Path) -> Path:
        weights = load_file(super().save(folder) / "model.safetensors")
        renamed = {
            name.replace(".vision_tower.", ".vision_tower.vision_model."): x for name, x in weights.items()
        }
        assert renamed.keys() != weights.keys()
        save_file({name: x.clone() for name, x in renamed.items()}, folder / "model.safetensors")

        config, pipeline = (json.loads((folder / name).read_text()) for name in JSON_FILES)
        [step] = [step for step in pipeline["steps"] if step.pop("artifacts", None)]
        step["config"]["tokenizer_name"] = config.pop("text_tokenizer_name")
        for name, value in zip(JSON_FILES, (config, pipeline), strict=True):
            (folder / name).write_text(json.dumps(value))
        shutil.rmtree(folder / "tokenizer")
        return folder
