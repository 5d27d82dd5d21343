"""Frames that we reach by seeking, against ffmpeg's from decoding the whole clip.

The error is the largest difference in any channel of any pixel, out of 255.
"""

import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.binaries import binary
from harness.ffmpeg import AV1, ffmpeg
from harness.results import Result, parity

SOURCE = "-f lavfi -i testsrc2=size=200x136:rate=30:duration=2,noise=alls=12:allf=t"
H264 = "-c:v libx264 -g 12 -bf 3"
HEVC = "-c:v libx265 -x265-params keyint=12:min-keyint=12:bframes=3:open-gop=1:log-level=none"
BT709 = "-colorspace bt709 -color_primaries bt709 -color_trc bt709"
CUT = "-ss 0.55 -i {} -t 1 -c copy"
# ffmpeg's default for these formats dithers and interpolates chroma; with these flags it only rounds.
ROUNDED = "-sws_flags neighbor+accurate_rnd+full_chroma_int"


@dataclass
class Clip:
    encode: str
    remux: str = ""
    rounded: bool = False


CLIPS = {
    "av1": Clip(f"{AV1} -g 2"),
    "av1-long-gop": Clip(f"{AV1} -g 24"),
    "av1-bt709": Clip(f"{AV1} -g 2 {BT709}"),
    "av1-edit-list": Clip(f"{AV1} -g 12", CUT),
    "av1-10-bit": Clip(f"{AV1} -g 12 -pix_fmt yuv420p10le", rounded=True),
    "av1-444": Clip("-c:v libaom-av1 -usage realtime -cpu-used 8 -g 12 -pix_fmt yuv444p", rounded=True),
    "h264": Clip(H264),
    "h264-gop-2": Clip("-c:v libx264 -g 2 -crf 30"),
    "h264-baseline": Clip("-c:v libx264 -g 12 -profile:v baseline"),
    "h264-open-gop": Clip(f"{H264} -x264-params open-gop=1"),
    "h264-full-range": Clip(f"{H264} -pix_fmt yuvj420p"),
    "h264-bt709": Clip(f"{H264} {BT709}"),
    "h264-edit-list": Clip(H264, CUT),
    "h264-fragmented": Clip(f"{H264} -movflags frag_keyframe+empty_moov"),
    "h264-audio-first": Clip(f"-f lavfi -i sine=duration=2 -map 1 -map 0 {H264} -movflags faststart"),
    "h264-rotated": Clip(H264, "-i {} -c copy -metadata:s:v rotate=90"),
    "hevc-open-gop": Clip(HEVC),
    "hevc-hvc1-bt709": Clip(f"{HEVC} -tag:v hvc1 {BT709}"),
    "hevc-edit-list": Clip(HEVC, CUT),
    "hevc-10-bit": Clip(f"{HEVC} -pix_fmt yuv420p10le", rounded=True),
    # These have no built-in decoder, and go through ffmpeg.
    "mpeg4": Clip("-c:v mpeg4 -g 12 -bf 2"),
    "h264-444-edit-list": Clip(f"{H264} -pix_fmt yuv444p", CUT),
    "hevc-444": Clip(f"{HEVC} -pix_fmt yuv444p"),
}


def make(clip: Clip, path: Path) -> Path:
    ffmpeg(f"{SOURCE} {clip.encode} {path}")
    if not clip.remux:
        return path
    remuxed = path.with_suffix(".remuxed.mp4")
    ffmpeg(f"{clip.remux.format(path)} {remuxed}")
    return remuxed


def largest_difference(path: Path, frames: list[int], expected: np.ndarray) -> float:
    command = [str(binary("read_frames")), str(path), *map(str, frames)]
    ours = np.frombuffer(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout, np.uint8)
    if ours.size != expected.size:
        return 255
    return float(np.abs(ours.astype(np.int16) - expected.ravel()).max())


def run() -> Iterator[Result]:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for name, clip in CLIPS.items():
            path = make(clip, Path(folder, f"{name}.mp4"))
            flags = ROUNDED if clip.rounded else ""
            # Some versions of ffmpeg also give the AV1 frames that an edit list hides, at negative times.
            shown = f"-copyts -i {path} -vf trim=start=0 -vsync passthrough"
            raw = ffmpeg(f"{shown} {flags} -f rawvideo -pix_fmt rgb24 -")
            theirs = np.frombuffer(raw, np.uint8).reshape(-1, 200 * 136 * 3)
            count = len(theirs)
            # Each frame around two key frames alone, then scattered ones with repeats.
            requests = [[frame] for frame in [0, *range(9, 14), *range(21, 26), count - 1]]
            requests += [sorted(random.integers(count, size=size).tolist()) for size in (3, 3, 8, 20)]
            errors = [largest_difference(path, frames, theirs[frames]) for frames in requests]
            error = max(*errors, largest_difference(path, [], theirs))
            yield parity(f"decode-{name}", error, int(clip.rounded), frames=count)
