"""Frames to score, and our scorer's view of them."""

import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from harness.binaries import execute
from harness.demo import TASK


@dataclass
class Clip:
    images: list[Image.Image]
    indices: list[int]
    fps: float

    @property
    def seconds(self) -> list[float]:
        return [index / self.fps for index in self.indices]

    def prefix(self, frames: int) -> "Clip":
        return Clip(self.images[:frames], self.indices[:frames], self.fps)

    def stretched(self, width: int, height: int, method: int = Image.Resampling.LANCZOS) -> "Clip":
        return replace(self, images=[image.resize((width, height), method) for image in self.images])


def sample(video: Path, count: int, last: int | None = None) -> Clip:
    """Evenly spaced frames up to `last`, or to the end."""
    with av.open(video) as file:
        stream = file.streams.video[0]
        indices = (
            np.linspace(0, stream.frames - 1 if last is None else last, count).round().astype(int).tolist()
        )
        frames = zip(range(indices[-1] + 1), file.decode(stream), strict=False)
        images = [frame.to_image() for index, frame in frames if index in indices]
        return Clip(images, indices, float(stream.average_rate or 1))


def ours(model: object, clip: Clip, prefixes: list[int], side: int | None = None) -> dict[str, Any]:
    """`log_p` and `prompts` by prefix, and `last_pixels`, in f32."""
    with tempfile.TemporaryDirectory() as folder:
        images = [f"{folder}/{i}.png" for i in range(len(clip.images))]
        for image, path in zip(clip.images, images, strict=True):
            image.save(path)
        job = dict(
            model=str(model), side=side, images=images, seconds=clip.seconds, prefixes=prefixes, task=TASK
        )
        Path(folder, "job.json").write_text(json.dumps(job))
        return json.loads(execute("score_frames", f"{folder}/job.json").stdout)


def distance(a: object, b: object) -> float:
    return float(np.abs(np.asarray(a, float) - np.asarray(b, float)).max())


def wrong_prompts(prompts: list[list[dict[str, Any]]], field: str, wanted: list[list[Any]]) -> int:
    """How many of our prompts differ from the peer's in their tokens' `id` or `position`."""
    return sum(
        [token[field] for token in prompt] != want for prompt, want in zip(prompts, wanted, strict=True)
    )
