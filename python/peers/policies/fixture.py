"""Keeps a tiny policy as LeRobot saves it, with LeRobot's loss and actions, for `cargo test`."""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from peers.policies.peer import Peer, unpack
from peers.policies.robot import STATE, TASKS, Robot, array2
from peers.policies.stock import Stock

# One must be padded in height and one in width; one is enlarged and one shrunk.
CAMERAS = {"observation.images.wrist": (3, 18, 32), "observation.images.front": (3, 80, 60)}


def robot() -> Robot:
    """Two tasks of different lengths, and chunks that run past an episode's end."""
    made = Robot.make([3, 5], images=1, cameras=CAMERAS)
    made.images = {name: (x * 255).round() / 255 for name, x in made.images.items()}
    return made


def write_fixture(peer: Peer, folder: Path) -> None:
    """The loss is on the first batch that our sampler draws, so this runs our trainer once for that batch."""
    # Rounded, so that the file can be bf16.
    peer.policy.bfloat16().float()
    weights = load_file(peer.save(folder) / "model.safetensors")
    save_file({name: x.bfloat16() for name, x in weights.items()}, folder / "model.safetensors")
    stock, robot, features = Stock(folder, f32=True), peer.robot, peer.features()
    peer.policy = stock.policy

    with tempfile.TemporaryDirectory() as scratch:
        train = {"steps": 1, "batch_size": len(robot.state)}
        [draw] = peer.train_ours(Path(scratch), folder, features, train=train, draws=True)["draws"]
    rows, noise, time = unpack(draw, stock.config.chunk_size)
    with torch.no_grad():
        loss = peer.loss(stock.preprocess(robot.batch(rows, stock.config.chunk_size)), noise, time)

    frames = {name: (x[0] * 255).round().byte().permute(1, 2, 0).numpy() for name, x in robot.images.items()}
    for name, frame in frames.items():
        Image.fromarray(frame).save(folder / f"{name}.png")
    request = {
        STATE: robot.state[0].numpy(),
        "prompt": TASKS[1],
        "noise": stock.noise(np.random.default_rng(0)),
    }
    expected = {
        "state": array2(robot.state),
        "action": array2(robot.action),
        "episodes": [{"start": rows.start, "end": rows.stop} for rows in robot.episodes],
        "tasks": peer.task_tokens(),
        "features": features[0].tolist(),
        "loss": loss.item(),
        "prompt": request["prompt"],
        "noise": request["noise"].flatten().tolist(),
        "actions": stock.infer(request | frames).flatten().tolist(),
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
