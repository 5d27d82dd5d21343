"""From raw camera frames, `awr serve` gives openpi's client the actions that stock LeRobot gives: with our
export, and with a checkpoint that LeRobot made."""

from collections.abc import Iterator
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import torch
from openpi_client.image_tools import resize_with_pad
from openpi_client.websocket_client_policy import WebsocketClientPolicy

from harness.binaries import execute, serving
from harness.results import Result, parity
from peers.policies.pi0 import SMALL, Pi0, Pi0OfLeRobot06, small_sizes
from peers.policies.robot import STATE, Robot
from peers.policies.smolvla import TINY, SmolVla
from peers.policies.stock import Stock
from sim import rig

# In the robot's units.
TOLERANCE = 1e-3
# Of the padded frames.
SIDE = 224
# The last is cut short by the tokenizer.
TASKS = {3: rig.TASK, 40: "Wave", 70: "Fold the towel, " * 20}


def unpadded(square: np.ndarray, height: int, width: int) -> np.ndarray:
    top, left = ((SIDE - SIDE * side // max(height, width)) // 2 for side in (height, width))
    return square[top : SIDE - top, left : SIDE - left].copy()


def agreement(case: str, folder: Path, in_lerobot: Path | None = None) -> Result:
    stock, rng, errors, effects = Stock(in_lerobot or folder, f32=True), np.random.default_rng(0), [], []
    with serving(folder, "--precision", "f32") as address:
        client = WebsocketClientPolicy(address)
        low, high = np.transpose(client.get_server_metadata()["action_limits"])
        assert build_opener(ProxyHandler({})).open(f"http{address.removeprefix('ws')}/healthz").status == 200
        for row, task in TASKS.items():
            frame = rig.trained().dataset[row]
            cameras = stock.config.image_features
            images = {key: (frame[key] * 255).round().byte().permute(1, 2, 0).numpy() for key in cameras}
            asked = {STATE: frame[STATE].numpy(), "prompt": task, "noise": stock.noise(rng), **images}
            ours, theirs = client.infer(asked)["actions"], stock.infer(asked)
            assert ((low < theirs) & (theirs < high)).mean() > 0.5, "the limits hide most of the actions"
            errors.append(np.abs(ours - theirs.clip(low, high)).max())

            # As openpi's documented client sends frames. LeRobot gets what lies within the padding.
            padded = {key: resize_with_pad(image, SIDE, SIDE) for key, image in images.items()}
            within = {key: unpadded(padded[key], *image.shape[:2]) for key, image in images.items()}
            theirs = stock.infer(asked | within).clip(low, high)
            errors.append(np.abs(client.infer(asked | padded)["actions"] - theirs).max())
            for key, image in images.items():
                effects.append(np.abs(client.infer(asked | {key: image[..., ::-1]})["actions"] - ours).max())

    # Agreement would say nothing of the cameras if the policy ignored them.
    assert min(effects) > TOLERANCE, f"swapping red and blue moves the actions by only {min(effects)}"
    return parity(case, max(errors), TOLERANCE, swapped_colours=float(min(effects)))


def run() -> Iterator[Result]:
    yield agreement("serve", rig.trained().policy)
    cameras = {f"observation.images.{name}": (3, c["height"], c["width"]) for name, c in rig.CAMERAS.items()}
    robot = Robot.make([20], images=1, cameras=cameras)
    # The server refuses states far from those that a policy's statistics describe.
    robot.state = torch.stack(list(rig.trained().dataset.hf_dataset[STATE]))
    yield agreement("serve-lerobot", SmolVla(robot, TINY, f32=False).save(rig.FOLDER / "lerobot-policy"))

    with small_sizes():
        for age, kind in [("", Pi0), ("-0.6", Pi0OfLeRobot06)]:
            theirs = kind(robot, SMALL, rig.FOLDER / "tokenizer").save(rig.FOLDER / f"lerobot-pi0{age}")
            out = rig.FOLDER / f"pi0-run{age}"
            # LeRobot 0.7 cannot load the older checkpoint, so it runs the same weights under their new names.
            yield agreement(f"serve-pi0-lerobot{age}", theirs, rig.FOLDER / "lerobot-pi0")
            options = [
                "--config",
                "paper",
                "--init",
                theirs,
                "--arms",
                "bc",
                "--steps",
                20,
                "--batch-size",
                4,
            ]
            execute("awr", "train", rig.trained().dataset.root, "--out", out, *options)
            yield agreement(f"serve-pi0{age}", out / "policies/bc")
