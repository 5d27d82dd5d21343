"""Peak memory while annotating a long episode. These cases have no peer; they fail above `limit_mb`."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import synthetic
from harness.binaries import execute
from harness.results import Result
from peers.vlm import random_qwen
from peers.vlm.smolvlm import LARGE


def measure(case: str, limit_mb: int, *command: object) -> Result:
    finished = execute("awr", *command)
    return dict(
        case=case, ours_s=round(finished.seconds, 1), peak_mb=round(finished.peak_mb), limit_mb=limit_mb
    )


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Two minutes. The model sees 15 frames of an episode of any length.
        dataset = synthetic.write(folder / "long", episodes=1, frames=3600, size=(480, 640))
        yield measure("memory-500m", 3000, "annotate", dataset, "--model", LARGE, "--out", folder / "run")

        random_qwen.make("8B", folder / "8B")
        video = synthetic.write(folder / "usual", episodes=1, frames=600) / "video.mp4"
        options = ["--task", "Wave", "--model", folder / "8B", "--precision", "int8"]
        yield measure("memory-qwen-8b", 14000, "score", video, *options)
