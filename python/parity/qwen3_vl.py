"""Qwen3-VL, dense and with experts, from frames and text to log p(True). The weights are random."""

from collections.abc import Iterator

from harness.results import Result
from peers.vlm import qwen3_vl
from peers.vlm.reference import compare


def run() -> Iterator[Result]:
    yield from compare("qwen3-vl", qwen3_vl.dense())
    yield from compare("qwen3-vl-moe", qwen3_vl.with_experts())
