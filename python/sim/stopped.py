"""Makes failures of real episodes: a fifth are stopped part of the way, and stretched to their old length."""

import json
import shutil
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq

from sim.record import truth_file

# As shares of the episode. In the banana recordings the grasp is at about 0.4 and the release at about 0.8.
STOPS = (0.3, 0.65)


def stretch(rows: Path, video: Path, share: float, fps: int) -> None:
    table = pq.read_table(rows)
    sources = np.linspace(0, share * len(table), len(table)).round().astype(int)
    for name in ("observation.state", "action"):
        table = table.set_column(table.schema.get_field_index(name), name, table[name].take(sources))
    pq.write_table(table, rows)
    with av.open(str(video)) as file:
        images = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
    with av.open(str(video), "w") as file:
        stream = file.add_stream("libx264", fps, options={"crf": "20", "g": "2", "preset": "veryfast"})
        stream.height, stream.width, _ = images[0].shape
        for source in sources:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(images[source], format="rgb24")))
        file.mux(stream.encode())


def write(source: Path, folder: Path, first: int) -> None:
    """Of a v2.x dataset with one camera, every fifth episode from position `first` is stopped."""
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    shutil.copytree(source, partial, copy_function=shutil.copyfile)
    fps = json.loads((source / "meta/info.json").read_text())["fps"]
    files = list(zip(sorted(partial.glob("data/*/*")), sorted(partial.glob("videos/*/*/*")), strict=True))
    random = np.random.default_rng(first)
    for rows, video in files[first::5]:
        stretch(rows, video, random.uniform(*STOPS), fps)
    truth_file(folder).write_text(json.dumps([{"success": i % 5 != first} for i in range(len(files))]))
    partial.rename(folder)
