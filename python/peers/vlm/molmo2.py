"""A tiny Molmo2 in transformers, with its processor."""

from typing import Any

import numpy as np
import torch
import transformers as tf

from harness.demo import TASK
from peers.vlm import stand_in
from peers.vlm.clips import Clip
from peers.vlm.prompt import statement
from peers.vlm.reference import Reference

SIDE, PATCH, VOCABULARY = 84, 14, 416
ADDED = [f"<im_{name}>" for name in ("start", "end", "patch", "col")] + ["<low_res_im_start>", "<|image|>"]
ADDED += ["<im_low>", "<frame_start>", "<frame_end>", "<|video|>"]


def reference() -> Reference:
    tokenizer = stand_in.tokenizer(ADDED, VOCABULARY, bos_token="<|im_end|>")
    video = tf.Molmo2VideoProcessor(size=dict(height=SIDE, width=SIDE), do_rescale=True, do_normalize=True)
    processor = tf.Molmo2Processor(tf.Molmo2ImageProcessor(), video, tokenizer)
    heads = dict(num_attention_heads=2, num_key_value_heads=2, head_dim=8, hidden_size=16)
    config = tf.Molmo2Config(
        vision_config=dict(heads, intermediate_size=24, num_hidden_layers=3, image_size=[SIDE, SIDE]),
        adapter_config=dict(heads, intermediate_size=40, text_hidden_size=32, vision_feature_layer=[2, 0]),
        text_config=dict(
            vocab_size=VOCABULARY,
            additional_vocab_size=16,
            hidden_size=32,
            intermediate_size=48,
            num_hidden_layers=3,
            num_attention_heads=4,
            num_key_value_heads=2,
            head_dim=16,
            rope_parameters=dict(rope_type="default", rope_theta=1e6),
        ),
        image_patch_id=tokenizer.convert_tokens_to_ids("<im_patch>"),
    )
    model = tf.Molmo2ForConditionalGeneration(config).eval()
    stand_in.randomise(model)

    def inputs(clip: Clip) -> Any:
        metadata = dict(total_num_frames=len(clip.images), fps=clip.fps, frames_indices=clip.indices)
        batch = processor(
            text=[f"<|video|><|im_start|>user\n{statement(TASK)}"],
            videos=[np.stack(clip.images)],
            video_metadata=[metadata],
            do_sample_frames=False,
            return_tensors="pt",
        )
        batch.pop("video_metadata", None)
        return batch

    def counted(batch: Any) -> torch.Tensor:
        return torch.arange(batch["input_ids"].shape[1])

    def last_pixels(batch: Any) -> torch.Tensor:
        patches = batch["pixel_values_videos"][-1].reshape(SIDE // PATCH, SIDE // PATCH, PATCH, PATCH, 3)
        return patches.transpose(1, 2).flatten()

    def faults(batch: Any) -> dict[str, dict[str, Any]]:
        images_moved = counted(batch) + batch["mm_token_type_ids"]
        return {
            "shifted-images": dict(position_ids=images_moved),
            "causal-frames": dict(mm_token_type_ids=None),
        }

    return Reference(
        model, processor, SIDE, inputs, lambda b: counted(b)[:, None].expand(-1, 3), last_pixels, faults
    )
