"""Checks a GPU's results against the CPU's, then times both stages against PyTorch in bf16.

With `--device cpu` it rehearses: awr runs its GPU code on the CPU, and every size is small.
"""

import argparse
import json
import lzma
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import numpy as np
import torch

from gpu_check import smolvla
from harness.binaries import Finished, finish
from harness.demo import TASK
from harness.results import Result, bench, parity, print_results
from peers.vlm import random_qwen, stand_in

BUNDLE = Path(__file__).resolve().parents[1]
FRAMES, FPS, PREFIXES = 984, 30, 15


def seconds(work: Callable[[], object]) -> float:
    """The median of three runs, after two that warm up. `work` must wait for its result."""
    times = []
    for _ in range(5):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times[2:])


class Check:
    def __init__(self, device: str, folder: Path) -> None:
        self.small, self.torch_device, self.folder = device == "cpu", device, folder
        self.device = "rehearsal" if self.small else device
        (folder / "awr").write_bytes(lzma.decompress((BUNDLE / "awr.xz").read_bytes()))
        (folder / "awr").chmod(0o755)
        os.environ["HF_HUB_CACHE"] = str(stand_in.dinov2(folder / "hub", self.small))

    def awr(self, *args: object) -> Finished:
        return finish([self.folder / "awr", *args])

    def scores(self) -> Iterator[Result]:
        smolvla.make(self.small, self.folder / "smolvlm", "cpu")
        for model in [*sorted((BUNDLE / "models").iterdir()), self.folder / "smolvlm"]:
            scoring = ["--task", TASK, "--model", model, "--max-frames", 5, "--json"]
            command = ["score", BUNDLE / "short/video.mp4", *scoring]

            def log_p(device: str, precision: str, command: list[object] = command) -> np.ndarray:
                output = self.awr(*command, "--device", device, "--precision", precision).stdout
                return np.array(json.loads(output)["log_p_true"])

            want = log_p("cpu", "f32")
            # Random weights amplify rounding, so fewer bits are checked for faults, not for accuracy.
            for precision, tolerance in [("f32", 1e-3), ("bf16", 0.3), ("int8", 0.3)]:
                error = np.abs(log_p(self.device, precision) - want).mean()
                yield parity(f"score-{model.name}-{precision}", error, tolerance)

    def train(self, vlm: Path, layers: int, side: int, *flags: object) -> tuple[np.ndarray, Finished]:
        config, out = self.folder / "train.toml", self.folder / f"train-{side}"
        sizes = f"num_vlm_layers = {layers}\nresize_imgs_with_padding = [{side}, {side}]"
        config.write_text(f"[smolvla]\nvlm_model_name = '{vlm}'\n{sizes}")
        # Each run starts afresh, but for the cached image features.
        for path in out.glob("*"):
            if path.name != "features":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        finished = self.awr(
            "train", BUNDLE / "short", "--out", out, "--config", config, "--arms", "bc", *flags
        )
        points = json.loads((out / "curves.json").read_text())["train"]
        return np.array([point["loss"][0] for point in points]), finished

    def losses(self) -> Iterator[Result]:
        smolvla.make(True, self.folder / "small", "cpu")
        cases = [(self.device, "f32", 1e-3), (self.device, "bf16", 3e-2)]
        if torch.cuda.device_count() > 1:
            cases.append(("cuda:0,1", "f32", 1e-3))
        for policy in ("smolvla", "compact"):
            common = (self.folder / "small", 2, 64, "--policy", policy, "--steps", 10, "--batch-size", 4)
            want = self.train(*common, "--precision", "f32")[0]
            for device, precision, tolerance in cases:
                got = self.train(*common, "--device", device, "--precision", precision)[0]
                yield parity(f"train-{policy}-{device}-{precision}", np.abs(got / want - 1).max(), tolerance)

    def annotation_speed(self) -> Iterator[Result]:
        size, out = "tiny" if self.small else "8B", self.folder / "annotated"
        peer = random_qwen.Cached(random_qwen.make(size, self.folder / size, self.torch_device))
        count = PREFIXES if self.small else -(-2 * FRAMES // FPS)
        frames = torch.randint(256, (count, 256, 256, 3), dtype=torch.uint8)
        times = np.linspace(0, (FRAMES - 1) / FPS, count).tolist()
        prefixes = np.linspace(1, count, PREFIXES).round().astype(int).tolist()
        peer_s = seconds(lambda: peer(frames, times, prefixes))
        peer.model = None
        torch.cuda.empty_cache()

        scoring = ["--model", self.folder / size, "--max-frames", count, "--precision", "bf16"]
        ours = self.awr("annotate", BUNDLE / "long", "--out", out, "--device", self.device, *scoring)
        # Each episode is saved as it is finished. Ours includes decoding the video; the peer's does not.
        files = sorted(out.glob("annotations/*.json"), key=lambda file: file.stat().st_mtime)
        gaps = np.diff([file.stat().st_mtime for file in files])
        ours_s = median(
            gap for gap, file in zip(gaps, files[1:], strict=True) if "controls" not in file.read_text()
        )
        yield bench(f"annotate-qwen-{size}", ours_s, peer_s, ours.peak_mb, frames=count)

    def training_speed(self) -> Iterator[Result]:
        layers, side, batch_size = (2, 128, 2) if self.small else (16, 512, 64)
        vlm = self.folder / "smolvlm"
        peer_s = seconds(smolvla.Step(smolvla.make(self.small, vlm, self.torch_device), batch_size))
        torch.cuda.empty_cache()

        # The first run compiles kernels and caches features. The other two differ only in their steps.
        flags = ["--batch-size", batch_size, "--device", self.device, "--precision", "bf16"]
        _, few, many = (self.train(vlm, layers, side, *flags, "--steps", steps)[1] for steps in (5, 5, 105))
        yield bench(
            "train-step", (many.seconds - few.seconds) / 100, peer_s, many.peak_mb, batch_size=batch_size
        )


STAGES = {
    "scores": Check.scores,
    "losses": Check.losses,
    "annotate": Check.annotation_speed,
    "train": Check.training_speed,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="gpu-check")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu to rehearse")
    parser.add_argument("stages", nargs="*", choices=STAGES, help="by default all")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        check = Check(args.device, Path(folder))
        return print_results(result for stage in args.stages or STAGES for result in STAGES[stage](check))


if __name__ == "__main__":
    sys.exit(main())
