"""A LeRobot v2.1 dataset of any size, made in seconds: every episode shares one video of a moving square."""

import json
import shutil
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness.demo import TASK

FPS = 30
ROWS = "data/episode_{episode_index:06d}.parquet"
VIDEOS = "videos/{video_key}/episode_{episode_index:06d}.mp4"


def write_video(path: Path, frames: int, height: int, width: int, grey: int = 90) -> None:
    with av.open(path, "w") as file:
        stream = file.add_stream("h264", FPS, {"g": "10", "preset": "veryfast"}, width=width, height=height)
        for frame in range(frames):
            image = np.full((height, width, 3), grey, np.uint8)
            left = frame * (width - 16) // frames
            image[height // 4 : height // 2, left : left + 16] = (220, 40, 40)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        file.mux(stream.encode())


def write(
    folder: Path, episodes: int, frames: int, cameras: int = 1, size: tuple[int, int] = (48, 64)
) -> Path:
    keys = [f"observation.images.camera{i}" for i in range(cameras)]
    for part in ["meta", "data", *(f"videos/{key}" for key in keys)]:
        (folder / part).mkdir(parents=True)
    write_video(folder / "video.mp4", frames, *size)
    rng, steps = np.random.default_rng(0), np.arange(frames)
    for episode in range(episodes):
        path = (40 * np.sin(np.arange(frames + 1)[:, None] / 20 + rng.random(6))).astype("f4")
        columns = {
            "observation.state": list(path[:-1]),
            "action": list(path[1:]),
            "timestamp": (steps / FPS).astype("f4"),
            "frame_index": steps,
            "episode_index": np.full(frames, episode),
            "index": episode * frames + steps,
            "task_index": 0 * steps,
        }
        pq.write_table(pa.table(columns), folder / ROWS.format(episode_index=episode))
        for key in keys:
            shutil.copy(folder / "video.mp4", folder / VIDEOS.format(video_key=key, episode_index=episode))

    joints, camera = (
        dict(dtype="float32", shape=[6]),
        dict(dtype="video", shape=[*size, 3], names=["height", "width", "channels"]),
    )
    features = {"observation.state": joints, "action": joints, **dict.fromkeys(keys, camera)}
    info = dict(
        codebase_version="v2.1",
        fps=FPS,
        chunks_size=1000,
        data_path=ROWS,
        video_path=VIDEOS,
        features=features,
    )
    (folder / "meta/info.json").write_text(json.dumps(info))
    (folder / "meta/tasks.jsonl").write_text(json.dumps(dict(task_index=0, task=TASK)))
    lines = [json.dumps(dict(episode_index=i, tasks=[TASK], length=frames)) for i in range(episodes)]
    (folder / "meta/episodes.jsonl").write_text("\n".join(lines))
    return folder
