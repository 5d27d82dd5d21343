"""What a model needs when its real files cannot be had: a tokenizer, and random weights that matter."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForImageTextToText, Dinov2Config, Dinov2Model, PreTrainedTokenizerFast

from harness.demo import TASK
from peers.vlm.prompt import statement

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]


def tokenizer(special: list[str], size: int | None = None, **roles: str) -> PreTrainedTokenizerFast:
    """Byte-level BPE that knows the prompt's words. With `size`, `special` starts at that id."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, special_tokens=SPECIAL, show_progress=False)
    bpe.train_from_iterator([f"user\n<0.0 seconds>{statement(TASK)} True False"], trainer)
    bpe.add_special_tokens([f"<spare{i}>" for i in range(bpe.get_vocab_size(), size or 0)] + special)
    return PreTrainedTokenizerFast(
        tokenizer_object=bpe, eos_token="<|im_end|>", pad_token=SPECIAL[0], **roles
    )


@torch.no_grad()
def randomise(model: Any) -> None:
    """transformers starts weights so small that attention is flat, and a wrong mask would go unnoticed."""
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.dim() == 1:
            weight.normal_(1.0 if "weight" in name else 0.0, 0.2)
        else:
            inputs = weight.shape[-1] if "experts" in name else weight[0].numel()
            weight.normal_(0, (1.5 if "embed_tokens" not in name else 3.0) / inputs**0.5)
        # Rounded, so that the files can be bf16 as the real ones are.
        weight.copy_(weight.bfloat16())


def make(config: Any, special: list[str], folder: Path, device: str = "cpu") -> Any:
    """A bf16 model for timing, saved in `folder` with a tokenizer."""
    with torch.device("meta"):
        model = AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    # Drawing billions of numbers takes a CPU minutes, so the weights repeat a million of them.
    noise = (
        torch.randn(1_000_003, generator=torch.Generator().manual_seed(0))
        .mul(0.02)
        .to(device, torch.bfloat16)
    )
    folder.mkdir(parents=True, exist_ok=True)

    def filled(name: str, shape: torch.Size, start: int) -> torch.Tensor:
        values = noise.roll(start).repeat(shape.numel() // len(noise) + 1)[: shape.numel()].view(shape)
        return values + 1 if "norm" in name and name.endswith("weight") else values

    # A large model goes in shards, so that it is never in memory whole.
    parameters = list(enumerate(model.named_parameters()))
    is_large = model.num_parameters() > 10**9
    shard_of: dict[str, str] = {}
    parts = [parameters[i : i + 40] for i in range(0, len(parameters), 40)] if is_large else [parameters]
    for number, part in enumerate(parts):
        shard = f"model-{number:05}.safetensors" if is_large else "model.safetensors"
        weights = {name: filled(name, weight.shape, 7919 * i) for i, (name, weight) in part}
        save_file(weights, folder / shard, {"format": "pt"})
        shard_of |= dict.fromkeys(weights, shard)
    if is_large:
        (folder / "model.safetensors.index.json").write_text(
            json.dumps(dict(metadata={}, weight_map=shard_of))
        )
    model.config.save_pretrained(folder)
    tokenizer(special).backend_tokenizer.save(str(folder / "tokenizer.json"))
    return AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.bfloat16).to(device)


def dinov2(hub: Path, small: bool) -> Path:
    """A Hub cache in which calibration, asking for DINOv2 by name, finds one with random weights."""
    repository, commit = hub / "models--facebook--dinov2-small", "0" * 40
    width, heads = (16, 2) if small else (384, 6)
    model = Dinov2Model(Dinov2Config(hidden_size=width, num_attention_heads=heads, image_size=518))
    model.save_pretrained(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    return hub
