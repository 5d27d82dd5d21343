"""Stock LeRobot loads, edits and trains on what `awr export` writes.

AWR_DATASETS may name more datasets to export, separated by colons.
"""

import json
import os
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
import pandas as pd
from lerobot.datasets.dataset_tools import delete_episodes
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.rewards import RABCWeights
from lerobot.rewards.scoring import load_signal_descriptors
from lerobot.scripts import lerobot_train

from harness.binaries import ROOT, execute
from harness.demo import DEMO
from harness.results import Result, parity
from sim import rig

TINY_SMOLVLA = {
    "vlm_model_name": "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
    "num_vlm_layers": 2,
    "expert_width_multiplier": 0.25,
    "resize_imgs_with_padding": [64, 64],
}


class Source:
    """Read with pandas and PyAV, since LeRobot no longer opens version 2."""

    def __init__(self, root: Path) -> None:
        self.root, self.info = root, json.loads((root / "meta/info.json").read_text())
        self.rows = pd.concat(map(pd.read_parquet, sorted(root.glob("data/*/*.parquet"))))

    def frames(self, episode: int, camera: str, count: int) -> list[np.ndarray]:
        place, start = dict(episode_index=episode, episode_chunk=episode // 1000), 0.0
        if self.info["codebase_version"] == "v3.0":
            listed = pd.read_parquet(self.root / "meta/episodes").iloc[episode]
            place = {key: listed[f"videos/{camera}/{key}"] for key in ("chunk_index", "file_index")}
            start = listed[f"videos/{camera}/from_timestamp"]
        with av.open(self.root / self.info["video_path"].format(video_key=camera, **place)) as file:
            file.seek(int(start * av.time_base))
            later = (it for it in file.decode(video=0) if it.time > start - 1e-3)
            return [it.to_ndarray(format="rgb24") for _, it in zip(range(count), later, strict=False)]


def wrong_frames(source: Source, export: LeRobotDataset, origins: list[dict[str, Any]]) -> int:
    """Every row is compared, and so is every frame as LeRobot decodes it."""
    wrong, rows = 0, export.hf_dataset.with_format("pandas")[:]
    for number, origin in enumerate(origins):
        frames = np.concatenate([np.arange(first, last + 1) for first, last in origin["source_frames"]])
        episode, ours = origin["source_episode_index"], rows[rows.episode_index == number]
        theirs = source.rows[source.rows.episode_index == episode]
        for key in ("action", "observation.state"):
            wrong += (np.stack(ours[key]) != np.stack(theirs[key])[frames]).any(axis=1).sum()
        times = dict.fromkeys(export.meta.video_keys, ours.timestamp.tolist())
        for camera, decoded in export.reader._query_videos(times, number).items():
            wanted = np.stack(source.frames(episode, camera, len(theirs)))[frames]
            wrong += (decoded.permute(0, 2, 3, 1).numpy() != wanted).any(axis=(1, 2, 3)).sum()
    return int(wrong)


def stats_error(export: LeRobotDataset) -> float:
    actions, stats = np.stack(export.hf_dataset.with_format("pandas")[:].action), export.meta.stats["action"]
    wanted = {
        name: getattr(np, name)(actions.astype(float), axis=0) for name in ("min", "max", "mean", "std")
    }
    wanted |= {f"q{q:02}": np.quantile(actions, q / 100, axis=0) for q in (1, 10, 50, 90, 99)}
    return max(np.abs(stats[name] - value).max() for name, value in wanted.items()) / np.abs(actions).max()


def check(dataset: Path, folder: Path) -> Iterator[Result]:
    source, name, to = Source(dataset), f"export-{dataset.name}", folder / "export"
    run = [dataset, "--out", folder / "run"]
    failed = source.rows.episode_index.unique()[1]
    execute("awr", "annotate", *run, "--model", "none", "--failed", failed, "--succeeded", "none")
    (folder / "printed").write_text(execute("awr", "export", *run, "--to", to).stdout)
    export = LeRobotDataset("local/export", root=to, return_uint8=True)
    origins = json.loads((to / "meta/awr.json").read_text())["episodes"]
    assert failed not in [origin["source_episode_index"] for origin in origins]
    kept = round(len(export) / len(source.rows), 2)
    yield parity(name, wrong_frames(source, export, origins), 0, frames=len(export), share_kept=kept)
    yield parity(f"{name}-stats", stats_error(export), 1e-5)

    # Where LeRobot has to encode again, frames change a little.
    fewer = delete_episodes(export, [0], folder / "fewer", "local/fewer")
    first, camera = export.meta.episodes[1]["dataset_from_index"], export.meta.video_keys[0]
    assert len(fewer) == len(export) - first
    changes = [(fewer[i][camera] - export[first + i][camera] / 255).abs().mean() for i in (0, len(fewer) - 1)]
    yield parity(f"{name}-delete-episodes", max(changes), 0.03)

    pinned = flags(folder / "printed")[1]
    signal, kappa = pinned["sample_weighting.signal_name"], float(pinned["sample_weighting.kappa"])
    assert set(load_signal_descriptors(export, "awr")) == {"awr.progress", "awr.weight", signal}
    weigher = RABCWeights(export, "awr", signal, int(pinned["policy.chunk_size"]), kappa)
    theirs = weigher.compute_batch_weights({"index": np.arange(len(export))})[0].numpy()
    by_episode = pd.read_parquet(folder / "run/weights.parquet").groupby("episode_index").calibrated
    ours = [
        by_episode.get_group(origin["source_episode_index"]).to_numpy()[first : last + 1]
        for origin in origins
        for first, last in origin["source_frames"]
    ]
    # With too few episodes to calibrate, the weights are all alike.
    if np.ptp(calibrated := np.concatenate(ours)) > 0:
        pearson = np.corrcoef(calibrated, theirs)[0, 1]
        yield parity(f"{name}-rabc", 1 - pearson, 0.1, pearson=round(pearson, 3))


def flags(printed: Path) -> list[dict[str, str]]:
    """Of each printed command."""
    lines = printed.read_text().replace("\\\n", "").splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("  lerobot-train")]
    return [dict(word[2:].split("=", 1) for word in command) for command in commands]


def train(folder: Path) -> Iterator[Result]:
    """The printed commands, made small. A tiny SmolVLA of ours stands in for `lerobot/smolvla_base`."""
    act, smolvla = flags(folder / "printed")
    tiny = ["--policy", "smolvla", "--arms", "bc", "--steps", 1, "--episodes", 0]
    config = folder / "tiny.toml"
    config.write_text(
        "".join(f"smolvla.{key} = {json.dumps(value)}\n" for key, value in TINY_SMOLVLA.items())
    )
    execute("awr", "train", DEMO, "--out", folder / "base", *tiny, "--batch-size", 2, "--config", config)
    act |= {"policy.pretrained_backbone_weights": "null", "policy.dim_model": "64"}
    smolvla |= {f"policy.{key}": str(value) for key, value in TINY_SMOLVLA.items()}
    smolvla["policy.pretrained_path"] = str(folder / "base/policies/bc")
    for name, given in {"act": act, "smolvla": smolvla}.items():
        small = {"steps": 2, "batch_size": 2, "num_workers": 0, "output_dir": folder / name}
        quiet = {"policy.device": "cpu", "trackio.enable": "false"}
        rig.command(
            lerobot_train.main, [f"--{key}={value}" for key, value in (given | small | quiet).items()]
        )
        is_saved = (folder / name / "checkpoints/last/pretrained_model/model.safetensors").exists()
        yield parity(f"export-trains-{name}", not is_saved, 0)


def run() -> Iterator[Result]:
    more = [ROOT / path for path in os.environ.get("AWR_DATASETS", "").split(":") if path]
    for dataset in [DEMO, *more]:
        with tempfile.TemporaryDirectory() as folder:
            yield from check(dataset, Path(folder))
            if dataset == DEMO:
                yield from train(Path(folder))
