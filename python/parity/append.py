"""A run folder follows a dataset that LeRobot's own tools grow, cut and reorder.

After each edit, `error` counts the episodes that were scored without need or not at all, those whose scores
changed, and those whose label is wrong.
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from lerobot.datasets import dataset_tools
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from harness.binaries import ROOT, execute
from harness.demo import TASK
from harness.results import Result, parity

REPO, CAMERA = "local/append", "observation.images.front"
FIRST, MORE, FRAMES, SIDE = 50, 10, 12, 64
JOINTS = {"dtype": "float32", "shape": (6,), "names": None}
VIDEO = {"dtype": "video", "shape": (SIDE, SIDE, 3), "names": ["height", "width", "channels"]}
SCORING = ["--model", ROOT / "crates/awr-vlm/tests/fixtures/smolvlm", "--image-size", SIDE, "--prefixes", 3]
# An episode goes by the number that it was recorded under, whatever the dataset calls it later.
FAILED, DELETED = [3, 17, 41], [0, 17, 30, 55]


def record(dataset: LeRobotDataset, takes: range) -> None:
    """In each, a square crosses a background of its own."""
    for take in takes:
        rng = np.random.default_rng(take)
        path = (40 * np.sin(np.arange(FRAMES + 1)[:, None] / 10 + rng.random(6))).astype(np.float32)
        background = rng.integers(200, size=(4, 4, 3), dtype=np.uint8).repeat(16, 0).repeat(16, 1)
        for frame in range(FRAMES):
            image = background.copy()
            image[24:40, 4 * frame : 4 * frame + 16] = 255
            joints = {"observation.state": path[frame], "action": path[frame + 1]}
            dataset.add_frame({**joints, CAMERA: image, "task": TASK})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()


class Owner:
    """Keeps one dataset and one run folder, and the scores that each take first got."""

    def __init__(self, folder: Path) -> None:
        self.root, self.out, self.edited = folder / "dataset", folder / "run", folder / "edited"
        self.scores: dict[int, list[float]] = {}

    def dataset(self) -> LeRobotDataset:
        return LeRobotDataset(REPO, root=self.root)

    def keep_edit(self) -> None:
        shutil.rmtree(self.root)
        self.edited.rename(self.root)

    def saved(self) -> set[tuple[Path, int]]:
        """Each episode's scores are saved, in a file of their own, when the model has run on it."""
        return {(file, file.stat().st_mtime_ns) for file in self.out.glob("annotations/*.json")}

    def annotate(self, case: str, takes: list[int], *flags: object, spare: int = 0) -> Result:
        """`takes` is what the dataset now holds. `spare` old episodes may be scored again."""
        before, new = self.saved(), len(set(takes) - set(self.scores))
        execute("awr", "annotate", self.root, "--out", self.out, *flags)
        scored = len(self.saved() - before)

        scores = pd.read_parquet(self.out / "scores.parquet").groupby("episode_index").log_p_true.agg(list)
        changed = sum(
            self.scores.setdefault(take, now) != now for take, now in zip(takes, scores, strict=True)
        )
        assert len({tuple(curve) for curve in scores}) == len(takes), "two episodes' scores are alike"

        evaluated = execute("awr", "eval", self.root, "--out", self.out, "--experiments", "clock", "--json")
        [clock] = json.loads(evaluated.stdout)["methods"]
        wanted = [take in FAILED if take < FIRST else None for take in takes]
        mislabelled = sum(
            got["failed"] != label for got, label in zip(clock["episodes"], wanted, strict=True)
        )
        error = max(new - scored, scored - new - spare, 0) + changed + mislabelled
        return parity(case, error, 0, episodes=len(takes), scored=scored)


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        folder, features = Path(name), {"observation.state": JOINTS, "action": JOINTS, CAMERA: VIDEO}
        owner, takes = Owner(folder), list(range(FIRST + MORE))
        record(LeRobotDataset.create(REPO, 10, features, root=owner.root), range(FIRST))
        yield owner.annotate("append-first", takes[:FIRST], *SCORING, "--failed", ",".join(map(str, FAILED)))

        record(LeRobotDataset.resume(REPO, root=owner.root), range(FIRST, FIRST + MORE))
        yield owner.annotate("append", takes)

        dataset_tools.delete_episodes(owner.dataset(), DELETED, owner.edited, REPO)
        owner.keep_edit()
        takes = [take for take in takes if take not in DELETED]
        # For each deleted episode of the signal check, another is scored with the controls.
        yield owner.annotate("append-delete", takes, spare=len(DELETED))

        places = list(range(len(takes)))
        halves = {"odd": places[1::2], "even": places[::2]}
        parts = dataset_tools.split_dataset(owner.dataset(), halves, folder / "halves")
        dataset_tools.merge_datasets([parts["odd"], parts["even"]], REPO, owner.edited)
        owner.keep_edit()
        yield owner.annotate("append-reorder", takes[1::2] + takes[::2])
