"""Both kinds of correction that LeRobot's DAgger recorder writes, beside the demo's episodes.

`error` counts the verdicts that changed, the corrections that got one, and the frames whose weight is wrong.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from harness.binaries import execute
from harness.demo import DEMO, TASK
from harness.results import Result, parity
from sim.camera import KEY
from sim.record import FEATURES, writing

# Of the demo's episodes, the frames that are replayed, and those among them that are the person's.
KINDS = {"own-episodes": (range(10, 30), range(10, 30)), "mixed": (range(50), range(30, 40))}
SOURCES, CHUNK = [2, 6, 10], 8


def write(folder: Path, frames: range, taken_over: range) -> None:
    features = FEATURES | {"intervention": {"dtype": "bool", "shape": (1,), "names": None}}
    with writing(folder, 10, features, [KEY], (192, 192, 3), robot="so101_follower") as dataset:
        for episode in SOURCES:
            source = LeRobotDataset("local/demo", root=DEMO, episodes=[episode], video_backend="pyav")
            for frame in frames:
                row = {key: source[frame][key].numpy() for key in [*FEATURES, KEY]}
                row[KEY] = (255 * row[KEY]).round().astype(np.uint8).transpose(1, 2, 0)
                # The leader arm is not where the follower is, so the first command jumps.
                row["action"] += 40 * (frame == taken_over.start)
                dataset.add_frame({**row, "intervention": np.array([frame in taken_over]), "task": TASK})
            dataset.save_episode()


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "awr.toml").write_text(f"[train]\npolicy = 'compact'\n[compact]\nchunk_size = {CHUNK}")
        scoring = [
            "--model",
            "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
            "--image-size",
            128,
            "--max-frames",
            3,
        ]

        def annotate(*more: Path) -> pd.DataFrame:
            execute(
                "awr",
                "annotate",
                DEMO,
                *more,
                "--out",
                folder / "run",
                "--config",
                folder / "awr.toml",
                *scoring,
            )
            return pd.read_parquet(folder / "run/episodes.parquet")[["outcome", "verdict"]]

        before = annotate()
        for kind, (frames, taken_over) in KINDS.items():
            write(folder / kind, frames, taken_over)
            after = annotate(folder / kind)
            changed = (after[: len(before)] != before).sum().sum() + after[len(before) :].notna().sum().sum()
            table = pd.read_parquet(folder / "run/weights.parquet")
            shares = (table.calibrated / table.calibrated.max())[table.dataset == kind]
            source = table.frame_index[shares.index] + frames.start
            is_leading = source.between(taken_over.start - CHUNK, taken_over.start - 1)
            wrong = (shares[source.isin(taken_over)] < 0.999).sum() + (shares[is_leading] > 0.02).sum()
            yield parity(f"corrections-{kind}", changed + wrong, 0, frames=len(shares))
