"""Colours that an MP4's `colr` box states, which its stream may contradict, against torchcodec's.

The error is the largest difference in any channel of any pixel, out of 255.
"""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from torchcodec.decoders import VideoDecoder

from harness.binaries import binary
from harness.ffmpeg import ffmpeg
from harness.results import Result, parity

ENCODERS = {
    "h264": "libx264",
    "hevc": "libx265 -x265-params log-level=none",
    "av1": "libsvtav1",
    "mpeg4": "mpeg4",
}
IN_STREAM = ["", "-colorspace smpte170m -color_range tv"]
IN_BOX = "-colorspace bt709 -color_primaries bt709 -color_trc bt709 -movflags write_colr -color_range"


def difference(folder: str, encode: str, box_range: str) -> float:
    plain, tagged = Path(folder, "plain.mp4"), Path(folder, "tagged.mp4")
    ffmpeg(f"-y -f lavfi -i testsrc2=size=128x96:duration=0.2 -pix_fmt yuv420p -c:v {encode} {plain}")
    ffmpeg(f"-y -i {plain} -c copy {IN_BOX} {box_range} {tagged}")
    ours = np.frombuffer(subprocess.check_output([binary("read_frames"), tagged, "1"]), np.uint8)
    theirs = VideoDecoder(tagged, dimension_order="NHWC")[1].numpy()
    return float(np.abs(ours.astype(np.int16) - theirs.ravel()).max())


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        for name, encoder in ENCODERS.items():
            errors = [
                difference(folder, f"{encoder} {flags}", box) for flags in IN_STREAM for box in ("tv", "pc")
            ]
            yield parity(f"colour-{name}", max(errors), 0)
