"""One chunk of the full-size SmolVLA from two raw frames: through `awr serve`, and within LeRobot."""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import torch
from openpi_client.websocket_client_policy import WebsocketClientPolicy

from harness.binaries import serving
from harness.results import Result, bench
from peers.peak import share
from peers.policies.full_size import full_size, work
from peers.policies.robot import STATE, TASKS

# With the precision of most of their matmuls.
CASES = [("act", [], "int16"), ("act-f32", ["--precision", "f32"], "f32")]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def server_peak_mb(policy: str) -> float:
    process = next(p for p in Path("/proc").glob("[0-9]*") if policy in (p / "cmdline").read_text())
    return int((process / "status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def run() -> Iterator[Result]:
    peer = full_size([60])
    robot, layers = peer.robot, peer.policy.model.vlm_with_expert
    layers.forward = torch.compile(layers.forward, dynamic=False)
    frames = {key: (images[0] * 255).byte().permute(1, 2, 0).numpy() for key, images in robot.images.items()}
    observation = {STATE: robot.state[0].numpy(), "prompt": TASKS[0], **frames}

    def theirs() -> object:
        return peer.policy.predict_action_chunk(peer.preprocess(robot.observations([0])))

    tower, prefix, expert = work(peer)
    multiply_adds = tower + prefix + peer.policy.config.num_steps * expert
    with tempfile.TemporaryDirectory() as name:
        folder = peer.save(Path(name))
        for case, options, precision in CASES:
            with serving(folder, *options) as address:
                ours = partial(WebsocketClientPolicy(address).infer, observation)
                rounds = [(seconds(ours), seconds(theirs)) for _ in range(12)]
                peak_mb = server_peak_mb(str(folder))
            ours_s, peer_s = map(median, zip(*rounds[1:], strict=True))
            yield bench(case, ours_s, peer_s, peak_mb, peak_share=share(ours_s, **{precision: multiply_adds}))
