"""One chunk of `compact` from two raw 640x480 frames, through `awr serve`."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from PIL import Image

from harness.binaries import ROOT, execute, serving
from harness.results import Result
from peers.vlm.clips import sample

DATASET = ROOT / "tests/data/two-cameras"


def run() -> Iterator[Result]:
    observation: dict[str, object] = {"observation.state": [0.0, -5.0, 20.0, 75.0, 0.0, 30.0]}
    for camera in (DATASET / "videos").iterdir():
        frame: Image.Image = sample(next(camera.rglob("*.mp4")), 1, last=0).images[0]
        observation[camera.name] = np.array(frame.resize((640, 480)))
    with tempfile.TemporaryDirectory() as name:
        folder, times = Path(name), []
        # The chunk of 30 fps.
        (folder / "awr.toml").write_text("[compact]\nstride = 3\nchunk_size = 24")
        training = ["--config", folder / "awr.toml", "--episodes", "0-1", "--arms", "bc", "--steps", 1]
        execute("awr", "train", DATASET, "--out", folder, *training)
        config = folder / "policies/bc/config.json"
        stored = json.loads(config.read_text())
        for key in observation.keys() - {"observation.state"}:
            stored["input_features"][key]["shape"] = [3, 480, 640]
        config.write_text(json.dumps(stored))
        with serving(config.parent) as address:
            client = WebsocketClientPolicy(address)
            for _ in range(101):
                start = time.perf_counter()
                client.infer(observation)
                times.append(time.perf_counter() - start)
    median, slow = np.quantile(times[1:], [0.5, 0.95]).round(4).tolist()
    yield {"case": "act-compact", "ours_s": median, "percentile_95_s": slow}
