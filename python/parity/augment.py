"""Image augmentation against torchvision's transforms and LeRobot's choice among them.

Colours are compared by their largest difference out of 255, and the affine map by the share of pixels that
come from another place.
"""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from lerobot.transforms.transforms import ImageTransformsConfig
from torchvision.transforms.v2 import functional

from harness.binaries import execute
from harness.results import Result, parity

HEIGHT, WIDTH, DRAWS = 60, 100, 400


def theirs(name: str, value: Any, image: torch.Tensor) -> torch.Tensor:
    if name == "affine":
        return functional.affine(image, value["degrees"], value["shift"], 1.0, [0.0, 0.0])
    return getattr(functional, f"adjust_{name}")(image, value)


def run() -> Iterator[Result]:
    torch.manual_seed(0)
    image = torch.randint(256, (3, HEIGHT, WIDTH), dtype=torch.uint8)
    image[:, :10] = image[0, :10].clone()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rgb")
        path.write_bytes(image.permute(1, 2, 0).numpy().tobytes())
        draws = [json.loads(line) for line in execute("augment", path, WIDTH, DRAWS).stdout.splitlines()]
        raw = torch.frombuffer(bytearray(Path(f"{path}.out").read_bytes()), dtype=torch.uint8)
    results = iter(raw.view(-1, HEIGHT, WIDTH, 3).permute(0, 3, 1, 2))

    config, errors, values = ImageTransformsConfig(), defaultdict(list), defaultdict(list)
    for draw in draws:
        chosen = {name: value for transform in draw for name, value in transform.items()}
        assert list(chosen) == [name for name in config.tfs if name in chosen]
        assert len(chosen) == config.max_num_transforms
        for name, value in chosen.items():
            difference = (next(results).int() - theirs(name, value, image)).abs()
            errors[name].append(difference.any(0).float().mean() if name == "affine" else difference.max())
            values[name].append(value)

    for name, transform in config.tfs.items():
        drawn, ranges = [values[name]], [transform.kwargs.get(name)]
        if name == "affine":
            drawn = torch.tensor([[it["degrees"], *it["shift"]] for it in values[name]]).T.tolist()
            x, y = transform.kwargs["translate"]
            ranges = [transform.kwargs["degrees"], (-x * WIDTH, x * WIDTH), (-y * HEIGHT, y * HEIGHT)]
        assert abs(len(values[name]) / DRAWS - 0.5) < 0.1, f"{name} is not chosen half the time"
        for own, (low, high) in zip(drawn, ranges, strict=True):
            assert max(abs(min(own) - low), abs(max(own) - high)) < 0.05 * (high - low), f"{name}'s range"
        yield parity(f"augment-{name}", float(max(errors[name])), 1e-3 if name == "affine" else 1)
