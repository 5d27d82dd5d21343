"""A LeRobot v3.0 dataset of any size whose every episode shows one clip."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from harness.ffmpeg import ffmpeg

FPS = 30
CAMERA = "observation.images.front"
VIDEO = f"videos/{CAMERA}/chunk-000/file-000.mp4"


def write_dataset(root: Path, clip: Path, size: tuple[int, int], episodes: int, length: int) -> None:
    """Laid out as LeRobot's recorder does."""
    paths = ["data/chunk-000/file-000.parquet", "meta/episodes/chunk-000/file-000.parquet", VIDEO]
    for path in paths:
        (root / path).parent.mkdir(parents=True)
    ffmpeg(f"-stream_loop {episodes - 1} -i {clip} -c copy {root / VIDEO}")

    index, ids = np.arange(episodes * length), np.arange(episodes)
    joints = np.random.default_rng(0).normal(size=(2, index.size * 6)).astype(np.float32)
    rows = {
        "action": pa.FixedSizeListArray.from_arrays(joints[0], 6),
        "observation.state": pa.FixedSizeListArray.from_arrays(joints[1], 6),
        "timestamp": (index % length / FPS).astype(np.float32),
        "frame_index": index % length,
        "episode_index": index // length,
        "index": index,
        "task_index": index * 0,
    }
    pq.write_table(pa.table(rows), root / paths[0], row_group_size=length)
    listing = {
        "episode_index": ids,
        "tasks": [["stack the cubes"]] * episodes,
        "length": length,
        "dataset_from_index": ids * length,
        "dataset_to_index": (ids + 1) * length,
        f"videos/{CAMERA}/from_timestamp": ids * length / FPS,
        f"videos/{CAMERA}/to_timestamp": (ids + 1) * length / FPS,
    }
    for table in ("data", "meta/episodes", f"videos/{CAMERA}"):
        listing |= {f"{table}/chunk_index": 0, f"{table}/file_index": 0}
    pd.DataFrame(listing).to_parquet(root / paths[1])
    tasks = pd.DataFrame({"task_index": [0]}, index=pd.Index(["stack the cubes"], name="task"))
    tasks.to_parquet(root / "meta/tasks.parquet")

    features: dict[str, object] = {name: {"dtype": "int64", "shape": [1]} for name in rows}
    features |= {name: {"dtype": "float32", "shape": [6]} for name in ("action", "observation.state")}
    features["timestamp"] = {"dtype": "float32", "shape": [1]}
    features[CAMERA] = {"dtype": "video", "shape": [*size, 3], "names": ["height", "width", "channels"]}
    totals = {"total_episodes": episodes, "total_frames": index.size, "total_tasks": 1}
    info = {"codebase_version": "v3.0", "fps": FPS, "features": features, **totals}
    (root / "meta/info.json").write_text(json.dumps(info))
