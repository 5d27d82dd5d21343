"""`awr run` with no flags on 50 episodes of an owner's size, against LeRobot's loader.

The loader only reads them three times, and is timed on a fiftieth of a pass. The stages are timed by when
their last file is written.
"""

import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader

from harness import owner
from harness.binaries import execute
from harness.results import Result, bench

EPISODES, PASSES, BATCH, BATCHES = 50, 3, 8, 75
STAGES = {
    "check_and_endings_s": "annotations/endings/*",
    "curves_s": "annotations/*.json",
    "calibration_features_s": "features/*/*.f32",
    "calibration_and_report_s": "thumbnails/*/*",
    "policy_features_s": "features/*/*.bf16",
    "training_s": "report.html",
}


def loader_seconds(root: Path) -> float:
    dataset = LeRobotDataset("local/owner", root=root, return_uint8=True)
    batches = iter(DataLoader(dataset, BATCH, shuffle=True, num_workers=2))
    list(islice(batches, 8))
    start = time.perf_counter()
    for _ in islice(batches, BATCHES):
        pass
    return (time.perf_counter() - start) * PASSES * len(dataset) / (BATCH * BATCHES)


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        dataset, out = owner.write(Path(folder, "dataset"), EPISODES), Path(folder, "run")
        peer_s, last = loader_seconds(dataset), time.time()
        ours, stages = execute("awr", "run", dataset, "--out", out), {}
        for stage, files in STAGES.items():
            end = max(last, *(file.stat().st_mtime for file in out.glob(files)))
            stages[stage], last = round(end - last), end
        cache_mb = round(sum(file.stat().st_size for file in out.rglob("*")) / 1e6)
        yield bench("owner", ours.seconds, peer_s, ours.peak_mb, limit_mb=4000, folder_mb=cache_mb, **stages)
