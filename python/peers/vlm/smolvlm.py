"""SmolVLM2 in transformers."""

from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForImageTextToText, AutoTokenizer, SmolVLMConfig

from harness.demo import TASK
from peers.peak import weights
from peers.vlm import stand_in
from peers.vlm.clips import Clip
from peers.vlm.prompt import statement

SMALL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
LARGE = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
SPECIAL = ["<fake_token_around_image>", "<global-img>", "<image>"]
ENDING = "\n\n" + statement(TASK)


class SmolVlm:
    def __init__(self, name: str, dtype: torch.dtype = torch.float32) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForImageTextToText.from_pretrained(
            name, dtype=dtype, attn_implementation="sdpa"
        )
        self.answers = self.ids(" True") + self.ids(" False")

    def ids(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False).input_ids

    def blocks(self, clip: Clip) -> list[str]:
        """The text of each frame. The frames are already of the size that the model is to see."""
        edge, image = "<fake_token_around_image>", "<image>" * (clip.images[0].width // 64) ** 2
        times = [f"{int(time) // 60:02}:{int(time) % 60:02}" for time in clip.seconds]
        blocks = [f"\nFrame from {time}:{edge}<global-img>{image}{edge}" for time in times]
        return ["<|im_start|>User: " + blocks[0], *blocks[1:]]

    def prompt(self, clip: Clip) -> list[int]:
        return self.ids("".join(self.blocks(clip)) + ENDING)

    def pixels(self, clip: Clip) -> torch.Tensor:
        values = torch.from_numpy(np.stack(clip.images)).permute(0, 3, 1, 2) / 127.5 - 1
        return values[None].to(self.model.dtype)

    def work(self, clip: Clip) -> dict[str, int]:
        """Our multiply-adds for all prefixes, by precision."""
        frames, model = len(clip.images), self.model.model
        patches = frames * (clip.images[0].width // model.vision_model.patch_size) ** 2
        tokens = len(self.prompt(clip)) + (frames - 1) * len(self.ids(ENDING))
        return dict(
            int8=patches * weights(model.vision_model.encoder),
            int16=tokens * weights(model.text_model.layers),
        )

    @torch.inference_mode()
    def afresh(self, clip: Clip) -> list[float]:
        """log p(True) and log p(False) after the whole clip, from nothing."""
        ids = torch.tensor([self.prompt(clip)])
        logits = self.model(ids, pixel_values=self.pixels(clip), use_cache=False, logits_to_keep=1).logits
        return logits[0, -1].float().log_softmax(-1)[self.answers].tolist()

    @torch.inference_mode()
    def cached(self, clip: Clip) -> list[list[float]]:
        """Every prefix: the video runs once, and each statement reads its cache, cut to that prefix."""
        blocks = [self.ids(block) for block in self.blocks(clip)]
        video = torch.tensor([[token for block in blocks for token in block]])
        seen = self.model.model.get_image_features(self.pixels(clip)).pooler_output
        cache = self.model.model(video, image_hidden_states=seen, use_cache=True).past_key_values
        ending, scores = torch.tensor([self.ids(ENDING)]), []
        for length in np.cumsum([len(block) for block in blocks])[::-1]:
            cache.crop(int(length) - cache.get_seq_length())
            logits = self.model(ending, past_key_values=cache, use_cache=True, logits_to_keep=1).logits
            scores.append(logits[0, -1].float().log_softmax(-1)[self.answers].tolist())
        return scores[::-1]


def write_tiny(folder: Path) -> None:
    """Every part of the real models, with random weights and a stand-in tokenizer."""
    tokenizer = stand_in.tokenizer([*SPECIAL, "<end_of_utterance>"])
    heads = dict(num_attention_heads=4, num_key_value_heads=2, head_dim=8)
    text = dict(heads, vocab_size=416, hidden_size=32, intermediate_size=48, num_hidden_layers=3)
    vision = dict(hidden_size=16, intermediate_size=24, num_hidden_layers=2, num_attention_heads=2)
    config = SmolVLMConfig(
        text_config=dict(text, model_type="llama", rope_parameters=dict(rope_type="default", rope_theta=1e5)),
        vision_config=dict(vision, image_size=256, patch_size=16),
        scale_factor=4,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
        tie_word_embeddings=False,
    )
    model = AutoModelForImageTextToText.from_config(config)
    stand_in.randomise(model)
    model.bfloat16().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "generation_config.json").unlink(missing_ok=True)
