"""Stretched images against PIL's. The error is the largest difference, out of 255."""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from harness.binaries import binary
from harness.ffmpeg import ffmpeg
from harness.results import Result, parity

FILTERS = [Image.Resampling.LANCZOS, Image.Resampling.BICUBIC, Image.Resampling.BILINEAR]


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "frame.png")
        ffmpeg(f"-f lavfi -i mandelbrot=size=640x480,noise=alls=12 -frames:v 1 -pix_fmt rgb24 {path}")
        for size in (512, 126):
            raw = subprocess.check_output([binary("resize_image"), path, str(size), str(size)])
            stretched = np.frombuffer(raw, np.uint8).reshape(-1, size, size, 3).astype(np.int16)
            for ours, kind in zip(stretched, FILTERS, strict=True):
                difference = np.abs(ours - np.asarray(Image.open(path).resize((size, size), kind)))
                name = f"resize-{kind.name.lower()}-{size}"
                yield parity(name, difference.max(), 1, mean=round(float(difference.mean()), 4))
