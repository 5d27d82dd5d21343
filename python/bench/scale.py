"""From 50 short episodes to 500, with a tiny model. Time should grow tenfold at most, and memory hardly."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import synthetic
from harness.binaries import ROOT, execute
from harness.results import Result

FRAMES = 30
MODEL = ["--model", ROOT / "crates/awr-vlm/tests/fixtures/qwen3-vl", "--image-size", 64]


def run() -> Iterator[Result]:
    annotating, training = [], []
    for episodes in (50, 500):
        with tempfile.TemporaryDirectory() as name:
            target = [synthetic.write(Path(name, "data"), episodes, FRAMES), "--out", Path(name, "run")]
            annotating.append(execute("awr", "annotate", *target, *MODEL))
            # Ten passes over the frames.
            steps = 10 * episodes * FRAMES // 128
            training.append(execute("awr", "train", *target, "--policy", "compact", "--steps", steps))
    for case, (small, large) in [("scale-annotate", annotating), ("scale-train", training)]:
        yield dict(
            case=case,
            ours_s=round(large.seconds, 1),
            peak_mb=round(large.peak_mb),
            time_growth=round(large.seconds / small.seconds, 1),
            memory_growth=round(large.peak_mb / small.peak_mb, 2),
        )
