"""A dataset that LeRobot writes, as we read it and as LeRobotDataset does."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from harness.binaries import execute
from harness.results import Result, parity

LENGTHS = [9, 14, 1, 11]
HEIGHT, WIDTH = 96, 128
CAMERAS = {"observation.images.wrist": "video", "observation.images.front": "video", "photo": "image"}


def record(root: Path) -> None:
    features: dict[str, dict[str, object]] = {
        "observation.state": {"dtype": "float32", "shape": (6,), "names": None},
        "action": {"dtype": "float32", "shape": (7,), "names": None},
    }
    for key, dtype in CAMERAS.items():
        features[key] = {
            "dtype": dtype,
            "shape": (HEIGHT, WIDTH, 3),
            "names": ["height", "width", "channels"],
        }
    dataset = LeRobotDataset.create("local/parity", 30, features, root=root)
    # Limits this small spread the episodes over several files, differently for each camera.
    dataset.meta.update_chunk_settings(data_files_size_in_mb=0.02, video_files_size_in_mb=0.06)
    random = np.random.default_rng(0)
    for episode, length in enumerate(LENGTHS):
        for frame in range(length):
            row = {
                "observation.state": random.normal(size=6).astype(np.float32),
                "action": random.normal(size=7).astype(np.float32),
                "task": "close the lid" if frame > 6 else f"pick up cube {episode % 3}",
            }
            for key, side in zip(CAMERAS, (4, 16, 16), strict=True):
                tiles = random.integers(256, size=(HEIGHT // side, WIDTH // side, 3), dtype=np.uint8)
                row[key] = tiles.repeat(side, 0).repeat(side, 1)
            dataset.add_frame(row)
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        root, out = Path(folder, "dataset"), Path(folder, "out")
        record(root)
        summary = json.loads(execute("read_dataset", root, "dump", out).stdout)
        ours = json.loads((out / "rows.json").read_text())
        dataset = LeRobotDataset("local/parity", root=root)
        theirs = [dataset[i] for i in range(len(dataset))]
        pairs = list(zip(ours, theirs, strict=True))

        columns = ["episode_index", "frame_index", "index", "observation.state", "action"]
        error = max(np.abs(np.float32(a[key]) - b[key].numpy()).max() for a, b in pairs for key in columns)
        yield parity("dataset-rows", error, 0, rows=len(pairs), files=len(list(root.glob("data/*/*"))))
        yield parity("dataset-tasks", sum(a["task"] != b["task"] for a, b in pairs), 0)
        yield parity("dataset-notes", len(summary["notes"]) + (summary["cameras"] != list(CAMERAS)), 0)
        for key in CAMERAS:
            frames = np.fromfile(out / key, np.uint8).reshape(-1, HEIGHT, WIDTH, 3)
            expected = np.stack([(row[key] * 255).round().permute(1, 2, 0).numpy() for row in theirs])
            files = len(list(root.glob(f"videos/{key}/*/*")))
            name = f"dataset-frames-{key.split('.')[-1]}"
            yield parity(name, np.abs(frames - expected).max(), 0, video_files=files)
