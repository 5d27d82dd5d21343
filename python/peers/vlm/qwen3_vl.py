"""A tiny Qwen3-VL in transformers, with its processor."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers as tf

from harness.demo import TASK
from peers.vlm import stand_in
from peers.vlm.clips import Clip
from peers.vlm.prompt import statement
from peers.vlm.random_qwen import SPECIAL, VIDEO, configure
from peers.vlm.reference import Reference


def processor() -> Any:
    # No lower bound on pixels, which would make a frame's size depend on its prefix's length.
    video = tf.Qwen3VLVideoProcessor(
        size=dict(shortest_edge=1, longest_edge=2**31), cap_pixels_per_frame=False
    )
    return tf.Qwen3VLProcessor(tf.Qwen2VLImageProcessor(), stand_in.tokenizer(SPECIAL), video)


def inputs(processor: Any, clip: Clip) -> Any:
    """The chat template's opening of the user's turn, the video, and the statement.

    The template wraps the video's token in markers, and the processor would add its own within them. As
    LeRobot's TOPReward does, this leaves the template's out.
    """
    if len(clip.images) == 1:
        # The processor repeats the last of an odd number of frames, but refuses a single one.
        clip = Clip(clip.images * 2, clip.indices * 2, clip.fps)
    metadata = dict(total_num_frames=len(clip.images), fps=clip.fps, frames_indices=list(clip.indices))
    return processor(
        text=[f"<|im_start|>user\n{VIDEO}{statement(TASK)}"],
        videos=[np.stack(clip.images)],
        video_metadata=[metadata],
        do_sample_frames=False,
        return_tensors="pt",
    )


def positions(model: Any, batch: Any) -> torch.Tensor:
    """[3, 1, tokens]."""
    types, grid = batch["mm_token_type_ids"], batch["video_grid_thw"].clone()
    return model.model.get_rope_index(batch["input_ids"], types, video_grid_thw=grid)[0]


def last_pixels(batch: Any) -> torch.Tensor:
    """The video's last frame, [height, width, 3], put together from its patches."""
    blocks, rows, columns = batch["video_grid_thw"][0].tolist()
    patches = batch["pixel_values_videos"].reshape(blocks, rows // 2, columns // 2, 2, 2, 3, 2, 16, 16)
    return patches[-1, :, :, :, :, :, -1].permute(0, 2, 5, 1, 3, 6, 4).flatten()


def faults(model: Any, batch: Any) -> dict[str, dict[str, Any]]:
    right = positions(model, batch)
    tokens = right.shape[-1]
    return {
        "swapped-axes": dict(position_ids=right[[0, 2, 1]]),
        "no-mask": dict(
            position_ids=right, attention_mask=torch.ones(1, 1, tokens, tokens, dtype=torch.bool)
        ),
    }


def reference(config: Any) -> Reference:
    model, made = tf.AutoModelForImageTextToText.from_config(config).eval(), processor()
    stand_in.randomise(model)
    return Reference(
        model,
        made,
        side=96,
        inputs=partial(inputs, made),
        positions=lambda batch: positions(model, batch)[:, 0].T,
        last_pixels=last_pixels,
        faults=partial(faults, model),
    )


def dense() -> Reference:
    return reference(configure("tiny", tied=True))


def with_experts() -> Reference:
    return replace(reference(configure("tiny", tied=False, experts=True)), shard_size="100KB")
