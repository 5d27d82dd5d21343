"""The share of the machine's peak that a job reaches, counting only matmuls with the layers' weights."""

import json
from functools import cache
from typing import Any

import torch

from harness.binaries import execute


@cache
def peaks() -> dict[str, float]:
    """Operations a second, by precision."""
    return json.loads(execute("peak").stdout)


def has_bf16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def fastest_float() -> str:
    return "bf16" if has_bf16() else "f32"


def weights(layers: Any) -> int:
    """The multiply-adds of one token's pass through a PyTorch module."""
    return sum(weight.numel() for weight in layers.parameters())


def share(seconds: float, **multiply_adds: int) -> float:
    """The work is given by precision."""
    return round(sum(2 * work / peaks()[name] for name, work in multiply_adds.items()) / seconds, 2)
