"""`awr export` of 50 annotated episodes of an owner's size, against `delete_episodes` and `recompute_stats`.

Both drop the same ten. `after_a_mark_s` includes calibrating again, as a new label calls for. Calibration's
image features come from a tiny DINOv2, so that annotating takes less long.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from unittest.mock import patch

from lerobot.datasets.dataset_tools import delete_episodes, recompute_stats
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from harness import owner
from harness.binaries import execute
from harness.results import Result, bench
from peers.vlm import stand_in

EPISODES, FAILED = 50, list(range(3, 50, 5))


def measure(dataset: Path, out: Path, to: Path) -> Result:
    ours, theirs = [], []
    for _ in range(3):
        ours.append(execute("awr", "export", dataset, "--out", out, "--to", to))
        shutil.rmtree(to)
        start = time.perf_counter()
        recompute_stats(
            delete_episodes(LeRobotDataset("local/owner", root=dataset), FAILED, to, "local/fewer")
        )
        theirs.append(time.perf_counter() - start)
        shutil.rmtree(to)
    marked = execute("awr", "export", dataset, "--out", out, "--to", to, "--failed", 4, "--succeeded", "none")
    ours_s, after = median(it.seconds for it in ours), round(marked.seconds, 1)
    return bench("export", ours_s, median(theirs), ours[0].peak_mb, after_a_mark_s=after)


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        dataset, out = owner.write(folder / "dataset", EPISODES), folder / "run"
        hub = {"HF_HUB_CACHE": str(stand_in.dinov2(folder / "hub", small=True)), "HF_HUB_OFFLINE": "1"}
        with patch.dict(os.environ, hub):
            execute("awr", "annotate", dataset, "--out", out, "--model", "none", "--failed", FAILED)
            yield measure(dataset, out, folder / "export")
