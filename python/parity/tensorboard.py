"""TensorBoard's own reader gets from our event files the curves that the report draws."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from harness.binaries import execute
from harness.demo import DEMO
from harness.results import Result, parity


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        execute("awr", "train", DEMO, "--out", folder, "--policy", "compact", "--arms", "bc", "--steps", 200)
        curves = json.loads(Path(folder, "curves.json").read_text())
        events = EventAccumulator(f"{folder}/tensorboard/bc").Reload()
    errors = []
    for tag, curve, field in [
        ("train/loss", "train", "loss"),
        ("held_out/action_error", "held_out", "errors"),
    ]:
        for event, point in zip(events.Scalars(tag), curves[curve], strict=True):
            errors.append(abs(event.step - point["step"]) + abs(event.value / point[field][0] - 1))
    yield parity("tensorboard", max(errors), 1e-6, points=len(errors))
