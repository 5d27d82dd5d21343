"""Decoding 640x480 episodes to RGB on all cores, against torchcodec, which is LeRobot's decoder.

The clips are encoded as LeRobot's recorder does. The `av1-asm` feature is timed too if nasm is installed.
"""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torchcodec.decoders import VideoDecoder

from harness.binaries import ROOT, execute
from harness.ffmpeg import AV1, ffmpeg
from harness.looped import FPS, VIDEO, write_dataset
from harness.results import Result, bench

EPISODES, LENGTH = 4, 90
SOURCE = f"-f lavfi -i mandelbrot=size=640x480:rate={FPS}:maxiter=64,noise=alls=6:allf=t -pix_fmt yuv420p"
ENCODERS = {"av1": AV1, "h264": "-c:v libx264 -crf 30", "hevc": "-c:v libx265 -crf 30 -preset fast"}


def torchcodec_seconds(video: Path, step: int) -> float:
    def decode(episode: int) -> None:
        frames = list(range(episode * LENGTH, (episode + 1) * LENGTH, step))
        VideoDecoder(video, seek_mode="approximate", num_ffmpeg_threads=1).get_frames_at(frames)

    start = time.perf_counter()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(decode, range(EPISODES)))
    return time.perf_counter() - start


def measure(case: str, root: Path, step: int = 1) -> Result:
    runs = [execute("read_dataset", root, "decode", step) for _ in range(2)]
    ours = min(json.loads(run.stdout)["job_s"] for run in runs)
    peer = min(torchcodec_seconds(root / VIDEO, step) for _ in range(2))
    return bench(case, ours, peer, runs[0].peak_mb, frames_per_s=round(EPISODES * LENGTH / step / ours))


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        for codec, encoder in ENCODERS.items():
            clip = Path(folder, f"{codec}.mp4")
            ffmpeg(f"{SOURCE} -frames:v {LENGTH} {encoder} -g 2 {clip}")
            write_dataset(Path(folder, codec), clip, (480, 640), EPISODES, LENGTH)
            yield measure(f"decode-{codec}", Path(folder, codec))
        yield measure("decode-av1-every-15th", Path(folder, "av1"), 15)
        if shutil.which("nasm"):
            build = "cargo build --quiet --release --example read_dataset"
            subprocess.run([*build.split(), "--features", "awr-data/av1-asm"], cwd=ROOT, check=True)
            yield measure("decode-av1-asm", Path(folder, "av1"))
            yield measure("decode-av1-asm-every-15th", Path(folder, "av1"), 15)
            subprocess.run(build.split(), cwd=ROOT, check=True)
