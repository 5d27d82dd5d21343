"""Rolls a policy out through `awr serve` and openpi's own client."""

import json
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy

from harness.binaries import serving
from sim import camera
from sim.runs import HOME, digest
from sim.world import FPS, WORLDS, World

# No recording uses these seeds.
FIRST_START = 20_000
SECONDS = 12


@dataclass(frozen=True)
class Rollout:
    share_done: float
    # None if the time ran out.
    seconds: float | None


def cached(
    name: str,
    policy: Path,
    sources: list[Path],
    count: int,
    attempts: Callable[[WebsocketClientPolicy], list[Rollout]],
) -> list[Rollout]:
    """Results are kept, by the contents of the policy and of the `sources` that roll it out."""
    files = [policy / "config.json", *sorted(policy.glob("*.safetensors")), *sources]
    kept = HOME / "rollouts" / f"{name}-{count}-{digest(*(file.read_bytes() for file in files))}.json"
    if not kept.exists():
        with serving(policy) as address:
            rollouts = attempts(WebsocketClientPolicy(address))
        kept.parent.mkdir(parents=True, exist_ok=True)
        partial = kept.with_suffix(".partial")
        partial.write_text(json.dumps([asdict(rollout) for rollout in rollouts]))
        partial.rename(kept)
    return [Rollout(**fields) for fields in json.loads(kept.read_text())]


def roll_out(task: str, policy: Path, count: int) -> list[Rollout]:
    """One rollout from each of the first `count` starts."""

    def attempts(client: WebsocketClientPolicy) -> list[Rollout]:
        world, shape = WORLDS[task](), client.get_server_metadata()["inputs"].get(camera.KEY)
        with closing(camera.Camera(world, shape[0])) if shape else nullcontext() as front:
            return [attempt(world, FIRST_START + start, client, front) for start in range(count)]

    sources = [Path(__file__).with_name(name) for name in ("rollout.py", "world.py", "camera.py")]
    return cached(task, policy, sources, count, attempts)


def attempt(world: World, seed: int, client: WebsocketClientPolicy, front: camera.Camera | None) -> Rollout:
    world.reset(seed)
    metadata = client.get_server_metadata()
    steps, best = 0, 0.0
    while steps < SECONDS * FPS:
        seen = {**world.observation(), "prompt": world.instruction, camera.KEY: front and front.frame()}
        chunk = client.infer({key: seen[key] for key in metadata["inputs"]})["actions"]
        for action in chunk[: min(metadata["n_action_steps"], SECONDS * FPS - steps)]:
            world.step(np.radians(action))
            steps += 1
        if world.success():
            return Rollout(1.0, steps / FPS)
        best = max(best, world.share_done())
    return Rollout(best, None)
