"""200 steps of the tiny SmolVLA follow LeRobot's own policy, optimiser and schedule on the same batches."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from harness.results import Result, parity
from peers.policies.peer import unpack
from peers.policies.robot import Robot
from peers.policies.smolvla import TINY, SmolVla

STEPS = 200
# A warm-up of 20 steps, and clipping and weight decay that both take effect.
OPTIMIZER = {
    "optimizer_lr": 5e-4,
    "optimizer_grad_clip_norm": 2.0,
    "optimizer_weight_decay": 0.1,
    "scheduler_warmup_steps": 3000,
}


def run() -> Iterator[Result]:
    peer = SmolVla(Robot.make([20, 30], images=3), TINY | OPTIMIZER)
    policy, config, features = peer.policy, peer.policy.config, peer.features()
    with tempfile.TemporaryDirectory() as name:
        train = {"steps": STEPS, "batch_size": 4, "micro_batch_size": 3}
        ours = peer.train_ours(Path(name), peer.save(Path(name) / "init"), features, train=train, draws=True)

    # The tower is frozen, so its output is looked up instead of computed 1,600 times.
    policy.model.vlm_with_expert.embed_image = lambda encoded: encoded
    policy.prepare_images = lambda batch: (batch["encoded"], torch.ones(batch["encoded"].shape[:2]).bool())
    optimizer = config.get_optimizer_preset().build(policy.get_optim_params())
    scheduler = config.get_scheduler_preset().build(optimizer, STEPS)
    losses, clipped = [], 0
    for draw in ours["draws"]:
        rows, noise, time = unpack(draw, config.chunk_size)
        batch = peer.preprocess(peer.robot.batch(rows, config.chunk_size))
        batch["encoded"] = features[[row % len(features) for row in rows]].transpose(0, 1)
        loss = peer.loss(batch, noise, time)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(policy.parameters(), config.optimizer_grad_clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        losses.append(loss.item())
        clipped += int(norm > config.optimizer_grad_clip_norm)

    worst = max(
        abs(step["arms"][0]["loss"] / loss - 1) for step, loss in zip(ours["steps"], losses, strict=True)
    )
    yield parity("smolvla-curve", worst, 1e-3, first=losses[0], last=losses[-1], clipped_steps=clipped)
