"""Splices a pause and a rewind into every other episode of a real v2.x dataset, and reports their weights."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq

from sim.record import writing
from sim.runs import HOME, WITH_CURVES, Run, dataset_folder, digest

SIZE = 256
JOINT_KEYS = ["observation.state", "action"]


def edit(episode: int, length: int, fps: int) -> list[tuple[int, str]]:
    """The spliced episode: each frame's source, and whether it is original, pause, rewind or replay."""
    frames = [(frame, "original") for frame in range(length)]
    if episode % 2:
        random = np.random.default_rng(episode)
        pause, rewind = (
            random.permutation([random.uniform(0.25, 0.5), random.uniform(0.6, 0.85)]) * length
        ).astype(int)
        held, back = (random.uniform(1.5, 3, 2) * fps).astype(int)
        start = max(0, rewind - back)
        splices = {
            pause: [(pause, "pause")] * held,
            rewind: [(frame, "rewind") for frame in range(rewind, start, -1)]
            + [(frame, "replay") for frame in range(start, rewind)],
        }
        for at in sorted(splices, reverse=True):
            frames[at:at] = splices[at]
    return frames


def lines(file: Path) -> Iterator[dict]:
    return map(json.loads, file.read_text().splitlines())


def write(source: Path, info: dict, folder: Path) -> None:
    camera = next(key for key, feature in info["features"].items() if feature["dtype"] == "video")
    features = {
        key: {"dtype": "float32", "shape": tuple(info["features"][key]["shape"]), "names": None}
        for key in JOINT_KEYS
    }
    with writing(folder, info["fps"], features, [camera], (SIZE, SIZE, 3)) as dataset:
        for episode in lines(source / "meta/episodes.jsonl"):
            index = episode["episode_index"]
            names = {
                "episode_index": index,
                "episode_chunk": index // info["chunks_size"],
                "video_key": camera,
            }
            rows = pq.read_table(source / info["data_path"].format(**names), columns=JOINT_KEYS).to_pylist()
            with av.open(str(source / info["video_path"].format(**names))) as video:
                images = [
                    f.to_ndarray(format="rgb24", width=SIZE, height=SIZE) for f in video.decode(video=0)
                ]
            for frame, _ in edit(index, episode["length"], info["fps"]):
                joints = {key: np.array(values, np.float32) for key, values in rows[frame].items()}
                dataset.add_frame({**joints, camera: images[frame], "task": episode["tasks"][0]})
            dataset.save_episode()


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/python -m sim.splice", description=__doc__)
    parser.add_argument("dataset", type=dataset_folder)
    source = parser.parse_args().dataset
    info = json.loads((source / "meta/info.json").read_text())
    if not info["codebase_version"].startswith("v2"):
        parser.error(f"{source} is {info['codebase_version']}; give a v2.0 or v2.1 dataset")

    run = Run(HOME / f"{source.name}-spliced-{digest(bytes(source))[:6]}", WITH_CURVES)
    if not run.dataset.exists():
        write(source, info, run.dataset)
    run.call("run", "--arms", "top-awr,calibrated", "--steps", "1")

    episodes = lines(source / "meta/episodes.jsonl")
    kinds = np.array(
        [kind for e in episodes for _, kind in edit(e["episode_index"], e["length"], info["fps"])]
    )
    for weighting in ("top-awr", "calibrated"):
        weights = run.column("weights", weighting)
        shares = {
            kind: round(float(weights[kinds == kind].mean() / weights.mean()), 3) for kind in np.unique(kinds)
        }
        print(json.dumps({"arm": weighting, **shares}))


if __name__ == "__main__":
    main()
