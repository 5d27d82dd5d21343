"""`lerobot-train` trains with RA-BC on our progress, and weighs frames as `rabc` does from that file."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.rewards import RABCWeights
from lerobot.rewards.scoring import FrameSignals, SignalDescriptor, score_dataset
from lerobot.scripts import lerobot_train
from safetensors.torch import load_file

from harness.binaries import execute
from harness.results import Result, parity
from sim import rig

STEPS = 4
HEAD = "model.action_out_proj.weight"


class OurProgress:
    """A scorer for LeRobot's writer of scores, which answers from `progress.parquet`."""

    name = "awr"
    provenance: Mapping[str, Any] = {}
    descriptors = {"awr.progress": SignalDescriptor("awr's progress", greater_is_better=True)}

    def __init__(self, file: Path) -> None:
        self.rows = pd.read_parquet(file)

    def score_episode(self, _: LeRobotDataset, episode: int) -> FrameSignals:
        rows = self.rows[self.rows.episode_index == episode]
        return FrameSignals(rows.frame_index.to_numpy(), {"awr.progress": rows.progress_sparse.to_numpy()})


def run() -> Iterator[Result]:
    trained, out = rig.trained(), rig.FOLDER / "lerobot-train"
    progress = trained.run / "progress.parquet"
    scored = shutil.copytree(trained.dataset.root, rig.FOLDER / "scored")
    score_dataset(LeRobotDataset(trained.dataset.repo_id, root=scored), OurProgress(progress))
    flags = {
        "policy.path": trained.policy,
        "policy.device": "cpu",
        "policy.push_to_hub": "false",
        "dataset.repo_id": trained.dataset.repo_id,
        "dataset.root": scored,
        "dataset.video_backend": "pyav",
        "sample_weighting.type": "rabc",
        "sample_weighting.score_name": OurProgress.name,
        "sample_weighting.signal_name": "awr.progress",
        "trackio.enable": "false",
        "output_dir": out,
        "steps": STEPS,
        "batch_size": 8,
        "num_workers": 0,
    }
    batches, weigh = [], RABCWeights.compute_batch_weights

    def watched(weigher: RABCWeights, batch: dict[str, Any]) -> Any:
        weights, stats = weigh(weigher, batch)
        batches.append((batch["index"].tolist(), weights.numpy()))
        return weights, stats

    with patch.object(RABCWeights, "compute_batch_weights", watched):
        rig.command(lerobot_train.main, [f"--{name}={value}" for name, value in flags.items()])

    before, after = (
        load_file(folder / "model.safetensors")[HEAD]
        for folder in (trained.policy, out / "checkpoints/last/pretrained_model")
    )
    assert len(batches) == STEPS and after.isfinite().all() and not torch.equal(before, after)
    spread = float(np.ptp([weights for _, weights in batches]))
    # LeRobot gives weight 1 to frames that it cannot find in the scores.
    assert spread > 0.5, "the weights are all alike"

    options = [
        "--config",
        "demo",
        "--policy",
        "smolvla",
        "--arms",
        "rabc",
        "--steps",
        1,
        "--progress",
        scored / "scores/awr.parquet",
    ]
    execute("awr", "train", trained.dataset.root, "--out", rig.FOLDER / "run-rabc", *options)
    ours = pd.read_parquet(rig.FOLDER / "run-rabc/weights.parquet").set_index("index")["rabc"]
    # LeRobot scales the whole dataset to a mean of 1.
    errors = [np.abs(ours[rows] / ours.mean() - weights).max() for rows, weights in batches]
    yield parity("rabc", max(errors), 1e-4, steps=STEPS, spread=round(spread, 2))
