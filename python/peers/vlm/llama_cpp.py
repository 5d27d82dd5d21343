"""llama.cpp's speed at reading a prompt, on a Qwen3 language model of given shapes with random weights."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np


def write(path: Path, config: Any, kind: gguf.GGMLQuantizationType) -> None:
    width, inner, dim = config.hidden_size, config.intermediate_size, config.head_dim
    queries, keys = config.num_attention_heads * dim, config.num_key_value_heads * dim
    file = gguf.GGUFWriter(path, "qwen3")
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(width)
    file.add_feed_forward_length(inner)
    file.add_block_count(config.num_hidden_layers)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_key_length(dim)
    file.add_value_length(dim)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_vocab_size(config.vocab_size)
    file.add_tokenizer_model("none")

    def matrix(rows: int, columns: int) -> np.ndarray:
        few = np.random.default_rng(0).normal(0, 0.02, (64, columns)).astype(np.float32)
        return np.tile(gguf.quantize(few, kind), (rows // 64, 1))

    shapes = {
        "attn_q": (queries, width),
        "attn_k": (keys, width),
        "attn_v": (keys, width),
        "attn_output": (width, queries),
        "ffn_gate": (inner, width),
        "ffn_up": (inner, width),
        "ffn_down": (width, inner),
    }
    matrices = {name: matrix(*shape) for name, shape in shapes.items()}
    norms = {"attn_norm": width, "ffn_norm": width, "attn_q_norm": dim, "attn_k_norm": dim}
    file.add_tensor("token_embd.weight", matrix(config.vocab_size, width), raw_dtype=kind)
    file.add_tensor("output_norm.weight", np.ones(width, np.float32))
    for layer in range(config.num_hidden_layers):
        for name, values in matrices.items():
            file.add_tensor(f"blk.{layer}.{name}.weight", values, raw_dtype=kind)
        for name, length in norms.items():
            file.add_tensor(f"blk.{layer}.{name}.weight", np.ones(length, np.float32))
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def seconds(config: Any, kind: str, tokens: int) -> float:
    """From its rate on a short prompt, which flatters it. Needs `llama-bench` on PATH."""
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "model.gguf"), config, gguf.GGMLQuantizationType[kind])
        # A build with BLAS hands it batches of 32 or more, so a smaller one times llama.cpp's own kernels.
        options = f"-p 120 -ub 30,120 -n 0 -r 1 -o json -t {len(os.sched_getaffinity(0))}".split()
        results = json.loads(subprocess.check_output(["llama-bench", "-m", path, *options]))
    return round(tokens / max(result["avg_ts"] for result in results), 1)
