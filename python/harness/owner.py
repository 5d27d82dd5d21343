"""A dataset of the size and encoding of an owner's: 20 s episodes, with two 640x480 AV1 cameras at 30 fps.

One simulated episode is slowed down, enlarged and given sensor noise. Each episode here is that video from a
different key frame on, so no two share any cached work.
"""

import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pandas as pd
from scipy.interpolate import make_interp_spline

from harness.binaries import ROOT
from harness.ffmpeg import AV1, ffmpeg

SOURCE, FPS, LENGTH, EPISODES_IN_A_FILE = ROOT / "tests/data/two-cameras", 30, 600, 20
FILE = "chunk-000/file-{:03}"


def write_videos(root: Path, camera: str, source_length: int, starts: range) -> None:
    frames, clip = starts[-1] + LENGTH, root / "clip.mp4"
    slowed = (
        f"trim=end_frame={source_length + 1},setpts=N*{frames / (source_length - 1)}/{FPS}/TB,framerate={FPS}"
    )
    source = SOURCE / f"videos/{camera}/{FILE.format(0)}.mp4"
    ffmpeg(f"-i {source} -vf {slowed},scale=640:480,noise=alls=6:allf=t -frames:v {frames} {AV1} -g 2 {clip}")
    (root / f"videos/{camera}/chunk-000").mkdir(parents=True)
    with av.open(clip) as file:
        stream = file.streams.video[0]
        packets = [(bytes(packet), packet.is_keyframe) for packet in file.demux(stream) if packet.size]
        for number, first in enumerate(range(0, len(starts), EPISODES_IN_A_FILE)):
            own = starts[first : first + EPISODES_IN_A_FILE]
            with av.open(root / f"videos/{camera}/{FILE.format(number)}.mp4", "w") as out:
                copy = out.add_stream_from_template(stream, opaque=True)
                for frame, (data, is_key) in enumerate(
                    it for start in own for it in packets[start:][:LENGTH]
                ):
                    packet = av.Packet(data)
                    packet.stream, packet.time_base, packet.is_keyframe = copy, Fraction(1, FPS), is_key
                    packet.pts, packet.dts, packet.duration = frame, frame, 1
                    out.mux(packet)
    clip.unlink()


def write(root: Path, episodes: int) -> Path:
    info = json.loads((SOURCE / "meta/info.json").read_text())
    source, starts = pd.read_parquet(SOURCE / "data").query("episode_index == 0"), range(0, 2 * episodes, 2)
    index, ids = np.arange(episodes * LENGTH), np.arange(episodes)
    times = np.linspace(0, len(source) - 1, starts[-1] + LENGTH)[index % LENGTH + 2 * (index // LENGTH)]
    rows: dict[str, object] = {
        key: list(make_interp_spline(range(len(source)), np.stack(source[key]), k=1)(times).astype("f4"))
        for key in ("action", "observation.state")
    }
    rows |= {"timestamp": (index % LENGTH / FPS).astype("f4"), "frame_index": index % LENGTH}
    rows |= {"episode_index": index // LENGTH, "index": index, "task_index": 0}
    tasks = pd.read_parquet(SOURCE / "meta/tasks.parquet")
    listing: dict[str, object] = {
        "episode_index": ids,
        "tasks": [list(tasks.index)] * episodes,
        "length": LENGTH,
    }
    listing |= {"dataset_from_index": ids * LENGTH, "dataset_to_index": (ids + 1) * LENGTH}
    listing |= {
        f"{table}/{part}_index": 0 for table in ("data", "meta/episodes") for part in ("chunk", "file")
    }
    for folder in ("data", "meta/episodes"):
        (root / folder / "chunk-000").mkdir(parents=True)
    for camera, feature in info["features"].items():
        if feature["dtype"] == "video":
            write_videos(root, camera, len(source), starts)
            feature["shape"] = [480, 640, 3]
            feature["info"] |= {"video.height": 480, "video.width": 640, "video.fps": FPS}
            start = ids % EPISODES_IN_A_FILE * LENGTH / FPS
            place = dict(chunk_index=0, file_index=ids // EPISODES_IN_A_FILE, from_timestamp=start)
            place["to_timestamp"] = start + LENGTH / FPS
            listing |= {f"videos/{camera}/{key}": value for key, value in place.items()}
    pd.DataFrame(rows).to_parquet(root / f"data/{FILE.format(0)}.parquet", row_group_size=LENGTH)
    pd.DataFrame(listing).to_parquet(root / f"meta/episodes/{FILE.format(0)}.parquet")
    tasks.to_parquet(root / "meta/tasks.parquet")
    info |= dict(fps=FPS, total_episodes=episodes, total_frames=len(index), splits={"train": f"0:{episodes}"})
    (root / "meta/info.json").write_text(json.dumps(info))
    return root
