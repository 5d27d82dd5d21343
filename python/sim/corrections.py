"""A second trip round the owner's loop, on stacking. Prints JSON lines.

The first trip's policy is rolled out, and the scripted operator takes over when it has dropped or missed
the cube, or has stopped gaining. Each correction is an episode of its own, as LeRobot's DAgger recorder
writes by default. The rival is as many more frames of plain demonstrations. Failures are labelled, as after
a review.
"""

import argparse
import json
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy

from harness.binaries import serving
from sim import camera
from sim.demonstrator import Demonstrator
from sim.record import FEATURES, Recording, read_truth, record, writing
from sim.rollout import SECONDS, roll_out
from sim.runs import HOME, Run
from sim.study import STUDIES, recorded, summarise
from sim.world import Stack

FIRST_SEED, FRAMES = 8000, 1500
INTERVENTION = {"intervention": {"dtype": "bool", "shape": (1,), "names": None}}
# The operator takes over after this many steps with no new best, or once this much progress is lost.
PATIENCE, LOSS = 15, 0.25


def needs_help(world: Stack, client: Any) -> bool:
    """Runs the policy until it succeeds or the operator would take over."""
    steps, best, best_at, horizon = 0, 0.0, 0, client.get_server_metadata()["n_action_steps"]
    while steps < SECONDS * world.look.fps:
        for action in client.infer(world.observation())["actions"][:horizon]:
            world.step(np.radians(action))
            steps += 1
            if world.progress() > best + 0.01:
                best, best_at = world.progress(), steps
        is_settled = world.grasped() or world.cube()[2] < 0.02
        if world.success():
            return False
        if is_settled and (steps - best_at > PATIENCE or best - world.progress() > LOSS):
            return True
    return True


def record_corrections(folder: Path, policy: Path) -> None:
    """One that does not end well is not kept, as an operator would discard it."""
    world, frames = Stack(), 0
    with (
        serving(policy) as address,
        closing(camera.Camera(world)) as lens,
        writing(
            folder,
            world.look.fps,
            FEATURES | INTERVENTION,
            [camera.KEY],
            lens.frame().shape,
            robot="so101_follower",
        ) as dataset,
    ):
        client = WebsocketClientPolicy(address)
        for seed in count(FIRST_SEED):
            world.reset(seed)
            if not needs_help(world, client):
                continue
            rows = []
            for action, _ in Demonstrator(world, seed, clean=True).actions():
                row = {
                    camera.KEY: lens.frame(),
                    "action": np.degrees(action.astype("f4")),
                    **world.observation(),
                }
                rows.append(row | {"intervention": np.array([True]), "task": world.instruction})
                world.step(action)
            if world.success():
                for row in rows:
                    dataset.add_frame(row)
                dataset.save_episode()
                if (frames := frames + len(rows)) >= FRAMES:
                    return


def failures(dataset: Path) -> list[str]:
    return [f"{dataset.name}:{i}" for i, truth in enumerate(read_truth(dataset)) if not truth["success"]]


def trip(name: str, datasets: list[Path], failed: list[str], args: argparse.Namespace) -> Path:
    """Gives the first seed's policy."""
    runs = [Run(datasets[0], name=f"{name}-{seed}", more=tuple(datasets[1:])) for seed in range(args.seeds)]
    for seed, run in enumerate(runs):
        run.call(
            "run",
            "--model",
            "none",
            "--arms",
            "calibrated",
            "--seed",
            str(seed),
            "--failed",
            ",".join(failed),
        )
    policies = [run.folder / "policies/calibrated" for run in runs]
    rollouts = [it for policy in policies for it in roll_out("stack", policy, args.rollouts)]
    frames = len(runs[0].column("weights", "index"))
    print(
        json.dumps({"arm": "calibrated", "study": name, "frames": frames, **summarise([rollouts])}),
        flush=True,
    )
    return policies[0]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/python -m sim.corrections", description=__doc__)
    parser.add_argument("--rollouts", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    first = recorded("stack", STUDIES["stack"].recordings["stack"])
    policy = trip("first-trip", [first], failures(first), args)
    if not (corrections := HOME / "stack-corrections").exists():
        record_corrections(corrections, policy)
    trip("with-corrections", [first, corrections], failures(first), args)
    if not (more := HOME / "stack-more").exists():
        usual = np.mean([len(truth["progress"]) for truth in read_truth(first)])
        record(more, Recording("stack", FIRST_SEED + 1000, episodes=int(np.ceil(FRAMES / usual))))
    trip("with-more-demonstrations", [first, more], failures(first) + failures(more), args)


if __name__ == "__main__":
    main()
