"""A tiny Molmo2 in transformers, with its processor, asked as TOPReward's authors ask it."""

from typing import Any

import numpy as np
import torch
import transformers as tf

from harness.demo import TASK
from peers.vlm import stand_in
from peers.vlm.clips import Clip
from peers.vlm.reference import Reference

SIDE, PATCH, VOCABULARY = 84, 14, 416
ADDED = [f"<im_{name}>" for name in ("start", "end", "patch", "col")] + ["<low_res_im_start>", "<|image|>"]
ADDED += ["<im_low>", "<frame_start>", "<frame_end>", "<|video|>"]
STATEMENT = (
    "The above video shows a complete robot manipulation trajectory of the following task with all the "
    f"motion: {TASK}\n Decide whether the above statement is True or not. The answer is:"
)


class Causal(Reference):
    """The authors use FlashAttention, which ignores the mask that is made from the token types."""

    def log_p(self, batch: Any, **fault: Any) -> list[float]:
        return super().log_p({**batch, "mm_token_type_ids": None}, **fault)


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
        count = len(clip.images)
        metadata = dict(total_num_frames=count, fps=1.0, frames_indices=list(range(count)))
        batch = processor(
            text=[f"<|video|><|im_start|>user\n{STATEMENT}"],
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
            "frames-that-see-later-ones": dict(mm_token_type_ids=batch["mm_token_type_ids"]),
        }

    return Causal(
        model, processor, SIDE, inputs, lambda b: counted(b)[:, None].expand(-1, 3), last_pixels, faults
    )
