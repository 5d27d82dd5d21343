"""Rolls a policy out through `awr serve` and openpi's own client."""

import json
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy

from harness.binaries import serving
from sim import camera
from sim.runs import HOME, digest
from sim.scenes import SCENES
from sim.world import WORLDS, World

# No recording uses these seeds.
FIRST_START = 20_000
SECONDS = 12


@dataclass(frozen=True)
class Rollout:
    share_done: float
    # None if the time ran out.
    seconds: float | None


def from_each_start(
    address: str, count: int, attempt_from: Callable[[int, WebsocketClientPolicy], Rollout]
) -> list[Rollout]:
    client, rollouts = WebsocketClientPolicy(address), []
    for start in range(count):
        try:
            rollouts.append(attempt_from(start, client))
        except RuntimeError as refusal:
            # The server refuses a state such as that of a cube that has fallen off the table, and hangs up.
            if "far outside" not in str(refusal):
                raise
            rollouts.append(Rollout(0.0, None))
            client = WebsocketClientPolicy(address)
    return rollouts


def cached(
    name: str, policy: Path, sources: list[Path], count: int, attempts: Callable[[str], list[Rollout]]
) -> list[Rollout]:
    """Results are kept, by the contents of the policy and of the `sources` that roll it out."""
    files = [policy / "config.json", *sorted(policy.glob("*.safetensors")), *sources]
    kept = HOME / "rollouts" / f"{name}-{count}-{digest(*(file.read_bytes() for file in files))}.json"
    if not kept.exists():
        with serving(policy) as address:
            rollouts = attempts(address)
        kept.parent.mkdir(parents=True, exist_ok=True)
        partial = kept.with_suffix(".partial")
        partial.write_text(json.dumps([asdict(rollout) for rollout in rollouts]))
        partial.rename(kept)
    return [Rollout(**fields) for fields in json.loads(kept.read_text())]


def roll_out(task: str, policy: Path, count: int, scene: str = "plain") -> list[Rollout]:
    """One rollout from each of the first `count` starts."""

    def attempts(address: str) -> list[Rollout]:
        world = WORLDS[task](SCENES[scene])
        inputs = WebsocketClientPolicy(address).get_server_metadata()["inputs"]
        shape = inputs.get(camera.KEY) or inputs.get(camera.WRIST_KEY)
        with closing(camera.Camera(world, shape[1], shape[0])) if shape else nullcontext() as lens:
            return from_each_start(
                address, count, lambda start, client: attempt(world, FIRST_START + start, client, lens)
            )

    names = ("rollout.py", "world.py", "camera.py", "clutter.py", "scenes.py")
    return cached(f"{task}-{scene}", policy, [Path(__file__).with_name(it) for it in names], count, attempts)


def attempt(
    world: World, seed: int, client: Any, lens: camera.Camera | None, watch: Callable[[], None] = lambda: None
) -> Rollout:
    """`client` answers as openpi's does. On a cluttered table, the front camera has been nudged."""
    world.reset(seed)
    if lens and lens.clutter:
        lens.nudge(seed)
    metadata, fps = client.get_server_metadata(), world.look.fps
    steps, best = 0, 0.0
    while steps < SECONDS * fps:
        seen = {**world.observation(), "prompt": world.instruction}
        asked = {
            key: lens.frame(key) if lens and key not in seen else seen[key] for key in metadata["inputs"]
        }
        for action in client.infer(asked)["actions"][
            : min(metadata["n_action_steps"], SECONDS * fps - steps)
        ]:
            world.step(np.radians(action))
            steps += 1
            watch()
        if world.success():
            return Rollout(1.0, steps / fps)
        best = max(best, world.share_done())
    return Rollout(best, None)
