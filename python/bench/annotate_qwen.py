"""Qwen3-VL-2B's shapes, with random weights, against transformers with a KV cache.

With `llama-bench` on PATH, it also gives llama.cpp's time for the language model alone.
"""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from harness.demo import TASK
from harness.results import Result
from peers.compiled import compile_decoder, compile_qwen_tower
from peers.peak import weights
from peers.vlm import llama_cpp, random_qwen, stand_in
from peers.vlm.clips import Clip
from peers.vlm.prompt import statement
from peers.vlm.timing import PREFIXES, Peer, race


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        model = random_qwen.make("2B", Path(folder))

        def cached(dtype: torch.dtype) -> Peer:
            scorer = random_qwen.Cached(type(model).from_pretrained(folder, dtype=dtype))
            compile_qwen_tower(scorer.model.model.visual)
            compile_decoder(scorer.model.model.language_model)

            def score(clip: Clip) -> list[list[float]]:
                frames = np.stack(clip.stretched(256, 256, Image.Resampling.BICUBIC).images)
                return scorer(torch.from_numpy(frames), clip.seconds, list(range(1, len(frames) + 1)))

            return score

        # Each prefix adds one block, whole or padded, and one statement.
        words = stand_in.tokenizer(random_qwen.SPECIAL).encode(f"<0.0 seconds>{statement(TASK)}")
        patches, tokens = (
            PREFIXES * 4 * random_qwen.GRID**2,
            PREFIXES * (random_qwen.GRID**2 + 2 + len(words)),
        )
        work = patches * weights(model.model.visual.blocks) + tokens * weights(
            model.model.language_model.layers
        )
        result = race("annotate-qwen", folder, cached, {"int16": work}, rounds=3, others=["f32", "int8"])
    for kind in ("BF16", "Q8_0") if shutil.which("llama-bench") else ():
        result[f"llama_cpp_{kind.lower()}_s"] = llama_cpp.seconds(model.config.text_config, kind, tokens)
    yield result
