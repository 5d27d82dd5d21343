"""From raw camera frames, `awr serve` gives openpi's client the actions that stock LeRobot gives: with our
export, and with a checkpoint that LeRobot made."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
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
# The last is cut short by the tokenizer.
TASKS = {3: rig.TASK, 40: "Wave", 70: "Fold the towel, " * 20}


def agreement(case: str, folder: Path, in_lerobot: Path | None = None) -> Result:
    stock, rng, errors, effects = Stock(in_lerobot or folder, f32=True), np.random.default_rng(0), [], []
    with serving(folder, "--precision", "f32") as address:
        client = WebsocketClientPolicy(address)
        for row, task in TASKS.items():
            frame = rig.trained().dataset[row]
            cameras = stock.config.image_features
            images = {key: (frame[key] * 255).round().byte().permute(1, 2, 0).numpy() for key in cameras}
            asked = {STATE: frame[STATE].numpy(), "prompt": task, "noise": stock.noise(rng), **images}
            ours = client.infer(asked)["actions"]
            errors.append(np.abs(ours - stock.infer(asked)).max())
            for key, image in images.items():
                effects.append(np.abs(client.infer(asked | {key: image[..., ::-1]})["actions"] - ours).max())

    # Agreement would say nothing of the cameras if the policy ignored them.
    assert min(effects) > TOLERANCE, f"swapping red and blue moves the actions by only {min(effects)}"
    return parity(case, max(errors), TOLERANCE, swapped_colours=float(min(effects)))


def run() -> Iterator[Result]:
    yield agreement("serve", rig.trained().policy)
    cameras = {f"observation.images.{name}": (3, c["height"], c["width"]) for name, c in rig.CAMERAS.items()}
    robot = Robot.make([20], images=1, cameras=cameras)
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
