"""The peers at their fastest on a CPU: under torch.compile, with frozen weights packed ahead."""

from typing import Any

import torch
import torch._inductor.config

torch._inductor.config.freezing = True
# Frozen weights are part of a graph, so layers cannot share one.
torch._dynamo.config.recompile_limit = 256


def compile_tower(tower: Any) -> None:
    """SmolVLM2's, a frame at a time."""
    compiled = torch.compile(tower.encoder.forward, dynamic=False)

    @torch.no_grad()
    def forward(inputs_embeds: torch.Tensor, attention_mask: Any = None) -> Any:
        # Whole frames need no mask.
        outputs = [
            compiled(frame.clone(memory_format=torch.contiguous_format)) for frame in inputs_embeds.split(1)
        ]
        return type(outputs[0])(torch.cat([output.last_hidden_state for output in outputs]))

    tower.encoder.forward = forward


def compile_decoder(language_model: Any) -> None:
    """For prompts of any length. It takes minutes."""
    language_model.compile(dynamic=True)


def compile_qwen_tower(tower: Any) -> None:
    """Its attention splits the patches by a tensor's values, which would break the graph."""
    for block in tower.blocks:
        for layer in (block.attn.qkv, block.attn.proj, block.mlp):
            layer.compile(dynamic=True)
