"""What one step of the full-size SmolVLA asks of a GPU: three weightings, two cameras, one pass.

The kernels are compiled but not run, so a software driver will do.
"""

import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import torch
from huggingface_hub import snapshot_download

from harness.binaries import with_software_gpu
from harness.results import Result
from peers.policies.robot import Robot

VLM = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
BATCH_SIZE = 16


def run() -> Iterator[Result]:
    robot = Robot.make([60, 60], images=1)
    job = dict(
        policy={"type": "smolvla"},
        start={"vlm": snapshot_download(VLM, allow_patterns=["config.json", "model.safetensors"])},
        train={"steps": 3, "batch_size": BATCH_SIZE, "micro_batch_size": BATCH_SIZE},
        arms=[{"name": str(i), "weights": [1 + i] * len(robot.state)} for i in range(3)],
        device="gpu",
        launches=True,
    )
    with with_software_gpu(), tempfile.TemporaryDirectory() as folder:
        report = robot.train(Path(folder), torch.randn(1, 2, 64, 960), [[1] * 12] * 2, **job)
    last = report["launches"][-1]
    kernels = Counter[str]()
    for name, count in last["by_kernel"].items():
        kernels[name.split("<")[0].split("::")[-1]] += count
    yield {
        "case": "launches",
        "launches": kernels.total(),
        "synchronisations": last["synchronisations"],
        "by_kernel": dict(kernels.most_common()),
    }
