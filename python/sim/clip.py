"""Films a run's `bc` and `calibrated` policies from the first few starts, one above the other, as a GIF."""

import argparse
from contextlib import closing
from pathlib import Path

import numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from PIL import Image, ImageDraw

from harness.binaries import serving
from sim import camera
from sim.rollout import FIRST_START, SECONDS, attempt, roll_out
from sim.scenes import SCENES
from sim.world import Place

STARTS, MARGIN = 5, 24


def film(policy: Path, scene: str, rollouts: int) -> list[np.ndarray]:
    """Each frame is a row of the starts, under the policy's name and its successes."""
    successes = sum(it.seconds is not None for it in roll_out("place", policy, rollouts, scene))
    world, takes, frames = Place(SCENES[scene]), [], list[np.ndarray]()
    with serving(policy) as address:
        client = WebsocketClientPolicy(address)
        height, width, _ = client.get_server_metadata()["inputs"][camera.KEY]
        with closing(camera.Camera(world, width, height)) as lens:
            for start in range(FIRST_START, FIRST_START + STARTS):
                done = attempt(world, start, client, lens, lambda: frames.append(lens.frame())).seconds
                last = Image.fromarray(frames[-1])
                ImageDraw.Draw(last).text(
                    (6, height - 22), "done" if done else "failed", "black", font_size=16
                )
                takes.append(frames + [np.asarray(last)] * ((SECONDS + 2) * world.look.fps - len(frames)))
                frames.clear()
    title = Image.new("RGB", (STARTS * width, MARGIN), "white")
    ImageDraw.Draw(title).text(
        (4, 3), f"{policy.name}: {successes} of {rollouts} succeed", "black", font_size=16
    )
    return [np.vstack([title, np.hstack(row)]) for row in zip(*takes, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/python -m sim.clip", description=__doc__)
    parser.add_argument("run", type=Path, help="a run folder")
    parser.add_argument("gif", type=Path)
    parser.add_argument("--scene", choices=SCENES, default="bare")
    parser.add_argument("--rollouts", type=int, default=100)
    args = parser.parse_args()
    rows = [film(args.run / "policies" / name, args.scene, args.rollouts) for name in ("bc", "calibrated")]
    frames = [Image.fromarray(np.vstack(pair)) for pair in zip(*rows, strict=True)]
    palette = frames[0].quantize(64, Image.Quantize.MAXCOVERAGE)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    first.save(args.gif, save_all=True, append_images=rest, duration=1000 / SCENES[args.scene].fps, loop=0)


if __name__ == "__main__":
    main()
