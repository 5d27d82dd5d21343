"""What our keys, digests and signatures make of the demo, after each of LeRobot's tools has edited it.

The error counts the episodes that are not matched to their original, and to it alone.
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lerobot.configs.video import RGBEncoderConfig
from lerobot.datasets import dataset_tools as tools
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from harness.binaries import execute
from harness.demo import DEMO
from harness.results import Result, parity

EPISODES = list(range(18))


def compare(case: str, edited: Path, originals: list[int | None], same_bytes: bool) -> Result:
    matches = json.loads(execute("read_dataset", edited, "compare", DEMO).stdout)["matches"]
    pairs = list(
        zip(matches, [[] if original is None else [original] for original in originals], strict=True)
    )
    ways = ["key", "signature", "digest"] if same_bytes else ["key", "signature"]
    wrong = sum(any(match[way] != original for way in ways) for match, original in pairs)
    return parity(f"edits-{case}", wrong, 0, same_digest=sum(bool(match["digest"]) for match in matches))


def append(root: Path) -> None:
    """Records the first episode's first rows again, backwards."""
    source = LeRobotDataset("local/demo", root=DEMO, return_uint8=True)
    dataset = LeRobotDataset.resume("local/demo", root=root)
    for frame in reversed(range(20)):
        row = {
            key: value for key, value in source[frame].items() if key.startswith(("action", "observation"))
        }
        row = {
            key: (value.permute(1, 2, 0) if value.ndim == 3 else value).numpy() for key, value in row.items()
        }
        dataset.add_frame({**row, "task": "undo it"})
    dataset.save_episode(parallel_encoding=False)
    dataset.finalize()


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        root = shutil.copytree(DEMO, folder / "demo")
        demo = LeRobotDataset("local/demo", root=root)

        tools.delete_episodes(demo, [0, 7], folder / "deleted")
        yield compare(
            "delete", folder / "deleted", [i for i in EPISODES if i not in (0, 7)], same_bytes=False
        )
        parts = tools.split_dataset(demo, {"even": EPISODES[::2], "odd": EPISODES[1::2]}, folder / "split")
        tools.merge_datasets([parts["odd"], parts["even"]], "local/merged", folder / "merged")
        yield compare("split-merge", folder / "merged", [*EPISODES[1::2], *EPISODES[::2]], same_bytes=False)

        tools.modify_tasks(demo, new_task="Say it in other words")
        append(root)
        yield compare("reword-append", root, [*EPISODES, None], same_bytes=True)
        for codec in ("libsvtav1", "h264"):
            copy = shutil.copytree(DEMO, folder / codec)
            tools.reencode_dataset(LeRobotDataset("local/demo", root=copy), RGBEncoderConfig(vcodec=codec))
            yield compare(f"re-encode-{codec}", copy, [*EPISODES], same_bytes=False)
