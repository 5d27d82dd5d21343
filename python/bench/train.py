"""Seconds per sample of training the full-size SmolVLA on two cameras, optimiser included.

`train` is one weighting. `train-arms` is three, which LeRobot has to train one after another. Our image
features come from the cache; `cache_s` is what filling it costs for one sample, once.
"""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from harness.binaries import execute
from harness.results import Result, bench
from peers.peak import fastest_float, has_bf16, share
from peers.policies.full_size import CAMERAS, full_size, work
from peers.policies.smolvla import SmolVla

BATCH_SIZE = 8
STEPS = 4


def peer_seconds(peer: SmolVla) -> float:
    """The fastest of four steps; in bf16, two are with autocast and two without."""
    policy, config = peer.policy, peer.policy.config
    optimizer = config.get_optimizer_preset().build(policy.get_optim_params())
    batch = peer.preprocess(peer.robot.batch(list(range(0, 10 * BATCH_SIZE, 10)), config.chunk_size))
    seconds = []
    for autocast in [False, has_bf16()] * 2:
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss, _ = policy(batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), config.optimizer_grad_clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    return min(seconds) / BATCH_SIZE


def run() -> Iterator[Result]:
    peer = full_size([60, 60])
    peer_s, features = peer_seconds(peer), peer.features()
    config = peer.policy.config
    tower = execute("features", config.vlm_model_name, config.resize_imgs_with_padding[0], 4)
    cache_s = len(CAMERAS) * json.loads(tower.stdout)["seconds_per_image"]

    def ours(count: int, precision: str) -> tuple[float, float]:
        weightings = [{"name": str(i), "weights": [1 + i] * len(peer.robot.state)} for i in range(count)]
        job = dict(train={"steps": STEPS, "batch_size": BATCH_SIZE}, precision=precision, arms=weightings)
        with tempfile.TemporaryDirectory() as name:
            report = peer.train_ours(Path(name), None, features, **job)
        return min(report["seconds"]) / BATCH_SIZE, report["peak_mb"]

    precision, (_, prefix, expert) = fastest_float(), work(peer)
    for case, count in (("train", 1), ("train-arms", 3)):
        ours_s, peak_mb = ours(count, precision)
        # A backward pass is twice a forward one.
        reached = share(ours_s, **{precision: prefix + 3 * count * expert})
        more = dict(peak_share=reached, cache_s=round(cache_s, 3), ours_f32_s=round(ours(count, "f32")[0], 3))
        yield bench(case, ours_s, count * peer_s, peak_mb, **more)
