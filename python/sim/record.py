"""Records scripted demonstrations with LeRobot's own writer, and the simulator's truth beside them."""

import argparse
import json
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sim import camera
from sim.demonstrator import Demonstrator
from sim.scenes import SCENES
from sim.world import WORLDS

JOINTS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
ANGLES = {"dtype": "float32", "shape": (6,), "names": [f"{joint}.pos" for joint in JOINTS]}
FEATURES = {
    "action": ANGLES,
    "observation.state": ANGLES,
    "observation.environment_state": {"dtype": "float32", "shape": (10,), "names": None},
}


@dataclass(frozen=True)
class Recording:
    """Episode i is played from seed `first_seed + i`."""

    task: str
    first_seed: int
    episodes: int = 50
    clean: bool = False
    size: int | None = None
    crf: int = 30
    codec: str = "libsvtav1"
    wrist: bool = False
    scene: str = "plain"
    # Whether the objects' positions are left out, as on a real table.
    cameras_only: bool = False


def truth_file(dataset: Path) -> Path:
    """Per episode: `success` and `flaws`, and per frame `progress` and `flawed`. awr never reads it."""
    return dataset.with_name(f"{dataset.name}.truth.json")


def read_truth(dataset: Path) -> list[dict[str, Any]]:
    return json.loads(truth_file(dataset).read_text())


@contextmanager
def writing(
    folder: Path,
    fps: int,
    features: dict[str, Any],
    cameras: list[str],
    shape: tuple[int, ...],
    crf: int = Recording.crf,
    robot: str | None = None,
    codec: str = Recording.codec,
) -> Iterator[Any]:
    """A LeRobot dataset to add episodes to. `folder` appears only once it is whole."""
    # LeRobot takes seconds to import, and most runs find their datasets already recorded.
    from lerobot.configs.video import RGBEncoderConfig
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    video = {"dtype": "video", "shape": shape, "names": ["height", "width", "channels"]}
    dataset = LeRobotDataset.create(
        f"local/{folder.name}",
        fps,
        features | dict.fromkeys(cameras, video),
        root=partial,
        robot_type=robot,
        rgb_encoder=RGBEncoderConfig(vcodec=codec, crf=crf, preset="superfast" if codec == "h264" else None),
        streaming_encoding=True,
        # A full queue drops frames, so let it hold any episode.
        encoder_queue_maxsize=10_000,
        encoder_threads=1,
    )
    yield dataset
    dataset.finalize()
    partial.rename(folder)


def record(folder: Path, recording: Recording) -> None:
    world, truth = WORLDS[recording.task](SCENES[recording.scene]), []
    cameras = [camera.KEY, camera.WRIST_KEY][: 1 + recording.wrist]
    features = {
        key: it for key, it in FEATURES.items() if not (recording.cameras_only and "environment" in key)
    }
    with (
        closing(camera.Camera(world, recording.size)) as lens,
        writing(
            folder,
            world.look.fps,
            features,
            cameras,
            lens.frame().shape,
            recording.crf,
            "so101_follower",
            recording.codec,
        ) as dataset,
    ):
        for seed in range(recording.first_seed, recording.first_seed + recording.episodes):
            world.reset(seed)
            operator = Demonstrator(world, seed, recording.clean)
            progress, flawed = [], []
            for action, in_flaw in operator.actions():
                frame = {key: lens.frame(key) for key in cameras}
                frame["action"] = np.degrees(action.astype(np.float32))
                frame |= {key: value for key, value in world.observation().items() if key in features}
                dataset.add_frame({**frame, "task": world.instruction})
                progress.append(round(world.progress(), 3))
                flawed.append(int(in_flaw))
                world.step(action)
            dataset.save_episode()
            truth.append(
                {"success": world.success(), "flaws": operator.flaws, "progress": progress, "flawed": flawed}
            )
        truth_file(folder).write_text(json.dumps(truth, separators=(",", ":")) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/python -m sim.record", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--task", choices=WORLDS, default="place")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=Recording.episodes)
    parser.add_argument("--clean", action="store_true", help="no pauses and no mistakes")
    parser.add_argument("--size", type=int, help="square frames of this side, whatever the scene")
    parser.add_argument("--scene", choices=SCENES, default=Recording.scene)
    parser.add_argument("--cameras-only", action="store_true", help="without the objects' positions")
    parser.add_argument(
        "--crf", type=int, default=Recording.crf, help="the video's quality; higher is smaller"
    )
    parser.add_argument("--codec", choices=["libsvtav1", "h264"], default=Recording.codec)
    parser.add_argument("--wrist", action="store_true", help="with a second camera, on the wrist")
    options = vars(parser.parse_args())
    if (folder := options.pop("folder")).exists():
        parser.error(f"{folder} exists; remove it or name another folder")
    record(folder, Recording(**options))


if __name__ == "__main__":
    main()
