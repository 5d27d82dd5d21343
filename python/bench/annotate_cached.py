"""SmolVLM2-500M against transformers with each frame encoded once and a KV cache."""

from collections.abc import Iterator

import torch

from harness.results import Result
from peers.compiled import compile_decoder, compile_tower
from peers.vlm.smolvlm import LARGE, SmolVlm
from peers.vlm.timing import Peer, episode, race


def cached(dtype: torch.dtype) -> Peer:
    model = SmolVlm(LARGE, dtype)
    compile_tower(model.model.model.vision_model)
    compile_decoder(model.model.model.text_model)
    return lambda clip: model.cached(clip.stretched(512, 512))


def run() -> Iterator[Result]:
    work = SmolVlm(LARGE).work(episode().stretched(512, 512))
    yield race("annotate-cached", LARGE, cached, work, rounds=3, others=["f32", "bf16", "int16", "int8"])
