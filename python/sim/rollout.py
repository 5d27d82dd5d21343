"""Rolls a policy out through `awr serve` and openpi's own client."""

import json
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from functools import cache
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
    attempt_from: Callable[[int, WebsocketClientPolicy], Rollout],
) -> list[Rollout]:
    """Results are kept, by the contents of the policy and of the `sources` that roll it out."""
    files = [policy / "config.json", *sorted(policy.glob("*.safetensors")), *sources]
    kept = HOME / "rollouts" / f"{name}-{count}-{digest(*(file.read_bytes() for file in files))}.json"
    if not kept.exists():
        with serving(policy) as address:
            client, rollouts = WebsocketClientPolicy(address), []
            for start in range(count):
                try:
                    rollouts.append(attempt_from(start, client))
                except RuntimeError as refusal:
                    # The server refuses a state such as that of a cube that has fallen off the table.
                    if "far outside" not in str(refusal):
                        raise
                    rollouts.append(Rollout(0.0, None))
                    client = WebsocketClientPolicy(address)
        kept.parent.mkdir(parents=True, exist_ok=True)
        partial = kept.with_suffix(".partial")
        partial.write_text(json.dumps([asdict(rollout) for rollout in rollouts]))
        partial.rename(kept)
    return [Rollout(**fields) for fields in json.loads(kept.read_text())]


def roll_out(task: str, policy: Path, count: int) -> list[Rollout]:
    """One rollout from each of the first `count` starts."""
    world = WORLDS[task]()
    sources = [Path(__file__).with_name(name) for name in ("rollout.py", "world.py", "camera.py")]
    with ExitStack() as cameras:

        @cache
        def front(side: int) -> camera.Camera:
            return cameras.enter_context(closing(camera.Camera(world, side)))

        def attempt_from(start: int, client: WebsocketClientPolicy) -> Rollout:
            shape = client.get_server_metadata()["inputs"].get(camera.KEY)
            return attempt(world, FIRST_START + start, client, front(shape[0]) if shape else None)

        return cached(task, policy, sources, count, attempt_from)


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
