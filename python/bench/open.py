"""Opening a million frames: reading and checking all of it, against constructing a LeRobotDataset.

LeRobot is timed twice. Its first opening converts the rows into a cache of its own; later ones map that.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import datasets
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from harness.binaries import execute
from harness.ffmpeg import AV1, ffmpeg
from harness.looped import FPS, write_dataset
from harness.results import Result, bench


def lerobot_seconds(root: Path) -> float:
    start = time.perf_counter()
    assert len(LeRobotDataset("local/bench", root=root)) == 1_000_000
    return time.perf_counter() - start


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        root, clip = Path(folder, "dataset"), Path(folder, "clip.mp4")
        ffmpeg(f"-f lavfi -i color=size=64x64:rate={FPS} -frames:v 500 {AV1} -g 2 {clip}")
        write_dataset(root, clip, (64, 64), episodes=2000, length=500)
        datasets.config.HF_DATASETS_CACHE = Path(folder, "cache")
        first, *again = [lerobot_seconds(root) for _ in range(4)]
        ours = min((execute("read_dataset", root) for _ in range(3)), key=lambda run: run.seconds)
        yield bench("open", ours.seconds, first, ours.peak_mb)
        yield bench("open-again", ours.seconds, min(again), ours.peak_mb)
