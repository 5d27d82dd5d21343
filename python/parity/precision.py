"""How far the faster precisions move scores and actions from f32's. The default, `mixed`, has bounds.

Scores are SmolVLM2-500M's, in nats. Actions are those of a tiny SmolVLA, trained here, on every frame of an
episode that it has not seen, as shares of a joint's range. They must move less than LeRobot's do between its
default bf16 and f32, and less than they do between two noise seeds: on average, ten times less.

AWR_CLIPS may name videos to score, apart by colons, and AWR_DATASET a dataset; the default is the demo.
"""

import json
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from openpi_client.websocket_client_policy import WebsocketClientPolicy

from harness.binaries import execute, serving
from harness.demo import DEMO, TASK, VIDEO
from harness.results import Result, parity
from peers.policies.robot import STATE
from peers.policies.stock import Stock
from peers.vlm.smolvlm import LARGE

FASTER = ["mixed", "int16", "bf16", "int8"]


def scores(precision: str) -> np.ndarray:
    options = ["--task", TASK, "--model", LARGE, "--precision", precision, "--json"]
    clips = os.environ.get("AWR_CLIPS", str(VIDEO)).split(":")
    return np.concatenate(
        [json.loads(execute("awr", "score", clip, *options).stdout)["log_p_true"] for clip in clips]
    )


def action_changes(folder: Path) -> dict[str, np.ndarray]:
    """For each precision of ours, for `lerobot` and for `seeds`, in ranges of each joint."""
    dataset, policy = os.environ.get("AWR_DATASET", DEMO), folder / "run/policies/bc"
    execute("read_dataset", dataset, "dump", folder)
    rows = json.loads((folder / "rows.json").read_text())
    unseen = [i for i, row in enumerate(rows) if row["episode_index"] == rows[-1]["episode_index"]]
    seen = f"0-{rows[unseen[0] - 1]['episode_index']}"
    options = ["--config", "demo", "--policy", "smolvla", "--steps", 1600, "--batch-size", 32]
    options += ["--arms", "bc", "--episodes", seen, "--out", folder / "run"]
    execute("awr", "train", dataset, *options)

    in_f32, in_bf16 = Stock(policy, f32=True), Stock(policy, f32=False)
    assert any(weight.dtype == torch.bfloat16 for weight in in_bf16.policy.parameters())
    videos = {
        key: np.memmap(folder / key, mode="r").reshape(len(rows), *camera.shape[1:], 3)
        for key, camera in in_f32.config.image_features.items()
    }

    def chunks(infer: Callable[[dict[str, Any]], np.ndarray], seed: int = 0) -> np.ndarray:
        rng, answers = np.random.default_rng(seed), []
        for i in unseen:
            images = {key: np.array(video[i]) for key, video in videos.items()}
            request = {STATE: np.float32(rows[i][STATE]), "prompt": rows[i]["task"], **images}
            answers.append(infer(request | {"noise": in_f32.noise(rng)}))
        return np.array(answers)

    def ours(precision: str, seed: int = 0) -> np.ndarray:
        with serving(policy, "--precision", precision) as address:
            client = WebsocketClientPolicy(address)
            return chunks(lambda request: client.infer(request)["actions"], seed)

    exact = ours("f32")
    changes = {precision: ours(precision) - exact for precision in FASTER}
    changes |= {"lerobot": chunks(in_bf16.infer) - chunks(in_f32.infer), "seeds": ours("f32", seed=1) - exact}
    # A joint that never moves has no range to speak of.
    ranges = np.ptp([row["action"] for row in rows], axis=0)
    moving = ranges > 0.01 * np.median(ranges)
    return {name: np.abs(change[..., moving]) / ranges[moving] for name, change in changes.items()}


def judged(kind: str, name: str, moved: float, bound: float, **more: object) -> Result:
    case = f"precision-{kind}-{name}"
    return parity(case, moved, bound, **more) if name == "mixed" else dict(case=case, moved=moved, **more)


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        changes = action_changes(Path(folder))
    lerobot, seeds = changes["lerobot"], changes["seeds"]
    for name, moved in changes.items():
        more = dict(mean=moved.mean(), over=int((moved > 0.01).sum()), values=moved.size)
        yield judged("actions", name, moved.max(), min(lerobot.max(), seeds.max()), **more)
    yield judged("mean-actions", "mixed", changes["mixed"].mean(), min(lerobot.mean(), seeds.mean() / 10))

    exact = scores("f32")
    for precision in FASTER:
        moved = np.abs(scores(precision) - exact)
        yield judged("scores", precision, moved.mean(), 0.05, largest=moved.max(), scores=len(exact))
