"""Qwen3-VL's shapes with random weights, and their fastest use in transformers."""

from pathlib import Path
from typing import Any

import torch
import transformers as tf

from harness.demo import TASK
from peers.vlm import stand_in
from peers.vlm.prompt import statement

SPECIAL = START, END, IMAGE, VIDEO = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
TEXT = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
VISION = "hidden_size intermediate_size depth num_heads num_position_embeddings deepstack_visual_indexes"
# The values of TEXT and VISION, and M-RoPE's sections. `tiny` has every part of the real models.
SIZES: dict[str, Any] = {
    "tiny": ((416, 32, 48, 4, 4, 2), (16, 24, 3, 2, 25, [0, 1]), [4, 2, 2]),
    "2B": ((151936, 2048, 6144, 28, 16, 8), (1024, 4096, 24, 16, 2304, [5, 11, 17]), [24, 20, 20]),
    "8B": ((151936, 4096, 12288, 36, 32, 8), (1152, 4304, 27, 16, 2304, [8, 16, 24]), [24, 20, 20]),
}
# Tokens along each side of a 256 px frame.
GRID = 8


def configure(size: str, tied: bool, experts: bool = False) -> Any:
    text, vision, sections = SIZES[size]
    rope = dict(rope_type="default", rope_theta=5e6, mrope_section=sections, mrope_interleaved=True)
    sparse = dict(num_experts=5, num_experts_per_tok=2, moe_intermediate_size=12) if experts else {}
    token = stand_in.tokenizer(SPECIAL).convert_tokens_to_ids
    return (tf.Qwen3VLMoeConfig if experts else tf.Qwen3VLConfig)(
        text_config=dict(
            zip(TEXT.split(), text, strict=True), head_dim=2 * sum(sections), rope_parameters=rope, **sparse
        ),
        vision_config=dict(zip(VISION.split(), vision, strict=True), out_hidden_size=text[1]),
        tie_word_embeddings=tied,
        vision_start_token_id=token(START),
        vision_end_token_id=token(END),
        image_token_id=token(IMAGE),
        video_token_id=token(VIDEO),
    )


def make(size: str, folder: Path, device: str = "cpu") -> Any:
    """A model in bf16, also saved in `folder` for awr."""
    return stand_in.make(configure(size, tied=size == "2B"), SPECIAL, folder, device)


class Cached:
    """Scores prefixes with each whole block encoded once, and the video's keys and values kept."""

    def __init__(self, model: Any) -> None:
        self.model, self.tokenizer = model, stand_in.tokenizer(SPECIAL)

    def forward(self, text: str, blocks: torch.Tensor, start: int, cache: Any) -> tuple[Any, int]:
        """Goes on from position `start`. Gives the model's output, and the next position."""
        ids = self.tokenizer.encode(text)
        positions: list[list[int]] = []
        while len(positions) < len(ids):
            side = GRID if ids[len(positions)] == self.model.config.video_token_id else 1
            positions += [[start, start + i // side, start + i % side] for i in range(side * side)]
            start += side
        device = self.model.device
        seen = dict(
            pixel_values_videos=blocks.flatten(0, 1),
            video_grid_thw=torch.tensor([[len(blocks), 2 * GRID, 2 * GRID]], device=device),
        )
        output = self.model(
            torch.tensor([ids], device=device),
            position_ids=torch.tensor(positions, device=device).T[:, None],
            past_key_values=cache,
            use_cache=True,
            logits_to_keep=1,
            **(seen if len(blocks) else {}),
        )
        return output, start

    @torch.inference_mode()
    def __call__(self, frames: torch.Tensor, seconds: list[float], prefixes: list[int]) -> list[list[float]]:
        """`frames` is uint8, [frames, 256, 256, 3]."""
        pixels = (frames.to(self.model.device) / 127.5 - 1).to(self.model.dtype)

        def patches(pairs: list[list[int]]) -> torch.Tensor:
            blocks = pixels[torch.tensor(pairs, dtype=torch.long).view(-1, 2)]
            blocks = blocks.view(len(pairs), 2, GRID, 2, 16, GRID, 2, 16, 3).permute(
                0, 2, 5, 3, 6, 8, 1, 4, 7
            )
            return blocks.reshape(len(pairs), 4 * GRID**2, 3 * 2 * 16 * 16)

        def text(pair: list[int]) -> str:
            opener = "<|im_start|>user\n" if pair[0] == 0 else ""
            middle = (seconds[pair[0]] + seconds[pair[1]]) / 2
            return f"{opener}<{middle:.1f} seconds>{START}{VIDEO * GRID**2}{END}"

        pairs = [[i, i + 1] for i in range(0, len(frames) - 1, 2)]
        cache = (
            self.forward("".join(map(text, pairs)), patches(pairs), 0, None)[0].past_key_values
            if pairs
            else None
        )
        answers, scores = self.tokenizer.encode(" True False"), []
        for count in reversed(prefixes):
            whole, odd = count // 2, [[count - 1] * 2] * (count % 2)
            tokens = len(self.tokenizer.encode("".join(map(text, pairs[:whole]))))
            if cache is not None:
                cache.crop(tokens - cache.get_seq_length())
            tail, start = "".join(map(text, odd)) + statement(TASK), tokens - whole * (GRID**2 - GRID)
            logits = self.forward(tail, patches(odd), start, cache if whole else None)[0].logits
            scores.append(logits[0, -1].float().log_softmax(-1)[answers])
        return torch.stack(scores[::-1]).tolist()
